//! A Debian mirror in a folder, and kernel packages that are too small to boot.

use std::fs;
use std::path::{Path, PathBuf};

use rockfall_lab::{Cache, Kernel};
use rockfall_tests::command::{Finished, finish, rockfall};
use tempfile::TempDir;

use crate::fixtures::sh;

/// A temporary folder, with an unsigned mirror in `mirror` and rockfall's cache in `cache`.
pub(crate) struct LabFolder(TempDir);

impl LabFolder {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Runs a script in the folder, and returns its output.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        sh(self.path(), script)
    }

    /// Gets a kernel, named as for `--kernel`, with the folder's cache.
    pub(crate) fn obtain(&self, kernel: impl AsRef<Path>) -> rockfall_lab::Result<Kernel> {
        let spec = kernel.as_ref().to_str().unwrap().parse()?;
        Kernel::obtain(
            &spec,
            None,
            &Cache::at(self.path().join("cache"))?,
            &mut drop,
        )
    }

    pub(crate) fn fetch(&self, kernel: &str) -> Finished {
        self.run_lab_kernels(&["--fetch", kernel])
    }

    /// Moves `file` into the mirror, and adds it to the suite's index as the package `name`.
    pub(crate) fn list_package(
        &self,
        suite: &str,
        name: &str,
        version: &str,
        depends: &str,
        file: &Path,
    ) {
        let archive = self.archive_folder(suite);
        let script = format!(
            r#"index={archive}/dists/{suite}/main/binary-amd64 file='{}'
            mkdir -p $index
            printf '%s\n' 'Package: {name}' 'Version: {version}' 'Architecture: amd64' \
                'Depends: {depends}' "Filename: ${{file##*/}}" "Size: $(wc -c <"$file")" \
                "SHA256: $(sha256sum <"$file" | cut -c -64)" 'Description: kernel' '' \
                >>$index/Packages
            mv "$file" {archive}"#,
            file.display()
        );
        self.sh(&script);
    }

    /// Adds a kernel to the suite as one package, as Debian did up to Linux 6.18.
    pub(crate) fn add_build(&self, suite: &str, version: &str) {
        let name = format!("linux-image-{version}-amd64");
        let file = unsplit_package(self.path(), version);
        self.list_package(suite, &name, &format!("{version}-1"), "kmod", &file);
    }

    /// Adds a kernel to the suite as several packages. `omitted` names one of `PARTS` to leave out.
    pub(crate) fn add_split_build(&self, suite: &str, version: &str, omitted: Option<&str>) {
        let name = |part| format!("linux-{part}-{version}-amd64");
        let parts = ["base", "binary", "modules"].map(name).join(", ");
        for (part, file) in PARTS.into_iter().zip(split_packages(self.path(), version)) {
            let depends = if part == "image" { &parts } else { "kmod" };
            if omitted != Some(part) {
                self.list_package(suite, &name(part), &format!("{version}-1"), depends, &file);
            }
        }
    }

    pub(crate) fn remove_suite(&self, suite: &str) {
        self.sh(&format!(
            "rm -r {}/dists/{suite}",
            self.archive_folder(suite)
        ));
    }

    /// The variables that point rockfall at the mirror and the cache.
    pub(crate) fn environment(&self) -> [(&'static str, String); 3] {
        let unsigned = r#"Acquire::AllowInsecureRepositories "1";
            APT::Get::AllowUnauthenticated "1"; APT::Sandbox::User "root";"#;
        fs::write(self.path().join("apt.conf"), unsigned).unwrap();
        let folder = self.path().display();
        [
            ("ROCKFALL_DEBIAN_MIRROR", format!("copy:{folder}/mirror")),
            ("ROCKFALL_CACHE", format!("{folder}/cache")),
            ("APT_CONFIG", format!("{folder}/apt.conf")),
        ]
    }

    pub(crate) fn run_lab_kernels(&self, arguments: &[&str]) -> Finished {
        let mut command = rockfall(["lab", "kernels"].iter().chain(arguments));
        finish(command.envs(self.environment()).current_dir(self.path()))
    }

    fn archive_folder(&self, suite: &str) -> &'static str {
        match suite.ends_with("-security") {
            true => "mirror-security",
            false => "mirror",
        }
    }
}

const PARTS: [&str; 4] = ["base", "binary", "modules", "image"];
/// The only module of these packages.
pub(crate) const MODULE: &str = "kernel/rdma_rxe.ko";

/// Builds one package with the image and the module of the release `VERSION-amd64`.
pub(crate) fn unsplit_package(folder: &Path, version: &str) -> PathBuf {
    let modules = format!("lib/modules/{version}-amd64");
    let files = [
        (
            format!("boot/vmlinuz-{version}-amd64"),
            fake_bzimage(version),
        ),
        (format!("{modules}/{MODULE}"), Vec::new()),
    ];
    build_package(folder, "image", version, &files)
}

/// `linux-base`, `linux-binary`, `linux-modules` and the empty `linux-image`, as from Linux 6.19.
pub(crate) fn split_packages(folder: &Path, version: &str) -> [PathBuf; 4] {
    let file = |name, content| (format!("usr/lib/modules/{version}-amd64/{name}"), content);
    let contents = [
        vec![file("config", Vec::new())],
        vec![
            file("vmlinuz", fake_bzimage(version)),
            file("modules.builtin", "kernel/virtio_pci.ko\n".into()),
        ],
        vec![file(MODULE, Vec::new())],
        Vec::new(),
    ];
    std::array::from_fn(|it| build_package(folder, PARTS[it], version, &contents[it]))
}

fn build_package(folder: &Path, part: &str, version: &str, files: &[(String, Vec<u8>)]) -> PathBuf {
    let (name, root) = (format!("linux-{part}-{version}-amd64"), LabFolder::new());
    let control = format!(
        "Package: {name}\nVersion: {version}-1\nArchitecture: amd64\nMaintainer: none\n\
         Description: kernel\n"
    );
    for (path, content) in files
        .iter()
        .chain([&("DEBIAN/control".into(), control.into())])
    {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let file = folder.join(format!("{name}_{version}-1_amd64.deb"));
    let build = "chmod 755 . DEBIAN; dpkg-deb -Znone --root-owner-group -b .";
    root.sh(&format!("{build} '{}'", file.display()));
    file
}

/// The header of a `bzImage`: its magic number, and a pointer to its version.
fn fake_bzimage(version: &str) -> Vec<u8> {
    let mut image = vec![0; 0x400];
    image[0x202..0x206].copy_from_slice(b"HdrS");
    image[0x20f] = 2;
    image.extend(format!("{version}-amd64 (test) #1\0").bytes());
    image
}
