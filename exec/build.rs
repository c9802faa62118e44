//! Compiles the preload shim, which the crate embeds so that rockfall stays one file.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-changed=src/protocol.rs");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    // The shim is loaded into glibc programs, even if rockfall itself is linked with musl.
    let target = variable("TARGET").replace("-musl", "-gnu");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["shim/lib.rs", "--edition=2024", "--crate-type=cdylib"])
        .args(["--crate-name=rockfall_shim", "--target", &target])
        .args([
            "-Cpanic=abort",
            "-Copt-level=2",
            "-Clto",
            "-Cstrip=debuginfo",
        ])
        // pthread_cancel unwinds through the hooks.
        .arg("-Cforce-unwind-tables=yes")
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("shim.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("Cargo's rustc runs");
    assert!(status.success(), "the shim did not compile for {target}");
}
