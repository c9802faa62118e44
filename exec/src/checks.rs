//! Checks whether a program will be able to find the device, and gives the reason if not.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::abi::{EI_NIDENT, PT_INTERP};
use elf::endian::AnyEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::parse::ParseAt;
use elf::segment::{ProgramHeader, SegmentTable};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, getgid, getuid};
use rockfall_host::HostError;

/// Refuses a program into which the shim cannot be loaded. A file that cannot be found or read
/// is not refused.
pub fn check_program(name: &OsStr) -> Result<(), HostError> {
    match find_program(name).and_then(|path| Some((why_no_preload(&path)?, path))) {
        None => Ok(()),
        Some((why, path)) => Err(HostError::Refused(format!(
            "{} {why}. If it only starts the programs that use RDMA, put `env` before it",
            path.display()
        ))),
    }
}

/// Fails if libibverbs would find no provider for the device.
pub fn check_provider() -> Result<(), HostError> {
    let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let usual = [
        "/usr/lib",
        "/usr/lib64",
        "/usr/local/lib",
        "/usr/local/lib64",
    ]
    .map(PathBuf::from);
    let multiarch = PathBuf::from(format!("/usr/lib/{}-linux-gnu", env::consts::ARCH));
    let folders = [multiarch].into_iter().chain(usual);
    let folders = folders.chain(env::split_paths(&searched));
    let folders = folders.flat_map(|folder| [folder.join("libibverbs"), folder]);
    let mut files = folders.flat_map(fs::read_dir).flatten().flatten();
    let has_driver_override = ["RDMAV_DRIVERS", "IBV_DRIVERS"].map(env::var_os) != [None, None];
    let is_rxe = |name: &[u8]| name.starts_with(b"librxe-rdmav") && name.ends_with(b".so");
    match has_driver_override || files.any(|file| is_rxe(file.file_name().as_bytes())) {
        true => Ok(()),
        false => Err(HostError::System(
            "libibverbs' rxe provider is not installed, so programs will find no device; \
             install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora, RHEL)"
                .into(),
        )),
    }
}

fn find_program(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into()).filter(|path: &PathBuf| path.is_file());
    }
    let folders = env::var_os("PATH")?;
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(name));
    paths.find(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok())
}

fn why_no_preload(path: &Path) -> Option<&'static str> {
    if is_setuid_or_setgid(path) == Some(true) {
        return Some(
            "is setuid or setgid, and the loader preloads nothing into such a program, so it \
             would find no device; run a copy that is neither",
        );
    }
    let file = File::open(path).ok()?;
    let mut header = [0; 64];
    file.read_exact_at(&mut header, 0).ok()?;
    let (ident, tail) = header.split_at(EI_NIDENT);
    let header = FileHeader::parse_tail(parse_ident(ident).ok()?, tail).ok()?;
    match header.class {
        Class::ELF32 => {
            Some("is a 32-bit program, and the shim is a 64-bit library; build it for 64 bits")
        }
        Class::ELF64 if !has_interpreter(&file, &header)? => Some(
            "is statically linked, so the shim cannot be loaded into it and it would find no \
             device; link it with the shared C library",
        ),
        Class::ELF64 => None,
    }
}

fn is_setuid_or_setgid(path: &Path) -> Option<bool> {
    let file = fs::metadata(path).ok()?;
    let has = |bits| file.mode() & bits == bits;
    let sets_user = has(libc::S_ISUID) && file.uid() != getuid().as_raw();
    let sets_group = has(libc::S_ISGID | libc::S_IXGRP) && file.gid() != getgid().as_raw();
    let is_ignored = statvfs(path).ok()?.flags().contains(FsFlags::ST_NOSUID);
    Some((sets_user || sets_group) && !is_ignored)
}

/// Reads only the program headers, because the kernel runs a program with damaged sections too.
fn has_interpreter(file: &File, header: &FileHeader<AnyEndian>) -> Option<bool> {
    let mut table = vec![0; usize::from(header.e_phnum) * ProgramHeader::size_for(header.class)];
    file.read_exact_at(&mut table, header.e_phoff).ok()?;
    let segments = SegmentTable::new(header.endianness, header.class, &table);
    Some(segments.iter().any(|segment| segment.p_type == PT_INTERP))
}
