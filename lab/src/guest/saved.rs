//! Saved boots: guest states in the cache, which are resumed instead of booting again.
//!
//! A file holds QEMU's migration stream, the console text, the stream's length, and a CRC over the
//! file's name and those three. One process writes at a time, and renames the file when it is
//! complete. Readers need no lock: an open file stays readable after it is replaced or removed.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufReader, Read, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::sys::statvfs::statvfs;

use super::{Accel, GuestOptions, initramfs, needs, qemu};
use crate::cache;
use crate::tools::{BUSYBOX, QEMU};

/// The limit for all files together. The least recently used files are removed first.
const MAX_TOTAL_BYTES: u64 = 2 << 30;
/// The limit for one migration stream. Debian's kernels need about an eighth of this.
const MAX_STREAM_BYTES: u64 = 1 << 30;
/// QEMU touches every page on resume, so resuming a larger guest is hardly faster than booting it.
const MAX_MEMORY_MIB: u32 = 8 << 10;
const MAX_CONSOLE_BYTES: u64 = 1 << 20;
const CHUNK_BYTES: usize = 256 << 10;
/// The stream's length, and the CRC.
const TRAILER_BYTES: u64 = 8 + 4;

/// The cache file for the saved boot of one kernel on one virtual hardware configuration.
#[derive(PartialEq, Eq)]
pub(super) struct BootSlot {
    folder: PathBuf,
    name: String,
}

/// A saved boot whose CRC is correct.
pub(super) struct SavedBoot {
    pub(super) stream: io::Take<File>,
    pub(super) console: Vec<u8>,
}

/// A boot that is being saved. Dropping it without `commit` removes the file.
pub(super) struct PendingSave<'a> {
    slot: &'a BootSlot,
    file: CrcWriter<File>,
    lock: File,
}

impl BootSlot {
    /// The slot's name is a hash of everything that affects the guest before it is saved. `None` if
    /// such a guest is never saved, or if a file is missing, which the cold boot then reports.
    pub(super) fn of(options: &GuestOptions, accel: Accel) -> Option<Self> {
        if options.cold_boot || accel != Accel::Tcg || options.memory_mib > MAX_MEMORY_MIB {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        // The guest has stored this machine's TSC rate, and several machines may share a cache.
        cache::boot_id().hash(&mut hasher);
        qemu::hardware(options, accel).hash(&mut hasher);
        (qemu::kernel_arguments(options), initramfs::INIT).hash(&mut hasher);
        let mut files = needs::module_files(options).ok()?;
        files.extend([QEMU.find().ok()?, BUSYBOX.find().ok()?]);
        files.push(options.kernel.boot_image().to_owned());
        for file in files {
            // Use ctime: every rewrite changes it, even one that preserves mtime.
            let it = fs::metadata(file).ok()?;
            (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec()).hash(&mut hasher);
        }
        Some(Self {
            folder: options.kernel.cache().boots_folder(),
            name: format!("{:016x}", hasher.finish()),
        })
    }

    /// Fails if the boot is absent or damaged.
    pub(super) fn open(&self) -> io::Result<SavedBoot> {
        let damaged = || io::Error::from(io::ErrorKind::InvalidData);
        let mut file = File::open(self.path())?;
        let end = file.metadata()?.len().checked_sub(TRAILER_BYTES);
        let end = end.ok_or_else(damaged)?;
        let (mut length, mut crc) = ([0; 8], [0; 4]);
        file.read_exact_at(&mut length, end)?;
        file.read_exact_at(&mut crc, end + 8)?;
        let length = u64::from_le_bytes(length);
        let console_len = end
            .checked_sub(length)
            .filter(|&it| it <= MAX_CONSOLE_BYTES);
        let mut console = vec![0; console_len.ok_or_else(damaged)? as usize];
        file.read_exact_at(&mut console, length)?;

        let mut sum = self.crc_writer(io::sink());
        copy((&file).take(end + 8), &mut sum)?;
        if sum.crc.finalize() != u32::from_le_bytes(crc) {
            return Err(damaged());
        }
        // Mark the file as recently used. This fails harmlessly in a read-only cache.
        let _ = file.set_modified(SystemTime::now());
        file.rewind()?;
        let stream = file.take(length);
        Ok(SavedBoot { stream, console })
    }

    /// Starts saving a boot. Fails if another process is saving one, or if the disk is nearly full.
    pub(super) fn begin_save(&self) -> io::Result<PendingSave<'_>> {
        fs::create_dir_all(&self.folder)?;
        let disk = statvfs(&self.folder)?;
        if disk.blocks_available().saturating_mul(disk.fragment_size()) < 2 * MAX_STREAM_BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let lock = File::create(self.folder.join(".lock"))?;
        lock.try_lock()?;
        Ok(PendingSave {
            slot: self,
            file: self.crc_writer(File::create(self.partial_path())?),
            lock,
        })
    }

    pub(super) fn clear(&self) {
        let _ = fs::remove_file(self.path());
    }

    fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    /// The file being written. The name is fixed, so a killed process's file is overwritten.
    fn partial_path(&self) -> PathBuf {
        self.folder.join(".partial")
    }

    fn crc_writer<W>(&self, inner: W) -> CrcWriter<W> {
        let mut crc = crc32fast::Hasher::new();
        crc.update(self.name.as_bytes());
        CrcWriter { inner, crc }
    }
}

impl PendingSave<'_> {
    /// Writes all of `stream`, and then the text that `console` returns at that point.
    pub(super) fn fill(
        &mut self,
        stream: impl Read,
        console: impl FnOnce() -> String,
    ) -> io::Result<()> {
        let length = copy(stream.take(MAX_STREAM_BYTES), &mut self.file)?;
        let console = console();
        if length == MAX_STREAM_BYTES || console.len() as u64 > MAX_CONSOLE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all(console.as_bytes())?;
        self.file.write_all(&length.to_le_bytes())?;
        let crc = self.file.crc.clone().finalize();
        self.file.write_all(&crc.to_le_bytes())
    }

    pub(super) fn commit(self) -> io::Result<()> {
        fs::rename(self.slot.partial_path(), self.slot.path())?;
        evict_oldest(&self.slot.folder, MAX_TOTAL_BYTES)
    }
}

impl Drop for PendingSave<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.slot.partial_path());
        // Closing does not release the lock while another thread's child is between fork and exec.
        let _ = self.lock.unlock();
    }
}

/// Keeps the most recently used files that fit in `bytes_left` bytes, and removes the others.
fn evict_oldest(folder: &Path, mut bytes_left: u64) -> io::Result<()> {
    let entries = fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> = entries
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .filter_map(|entry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len(), entry.path()))
        })
        .collect();
    files.sort();
    for (_, length, path) in files.into_iter().rev() {
        match bytes_left.checked_sub(length) {
            Some(left) => bytes_left = left,
            None => drop(fs::remove_file(path)),
        }
    }
    Ok(())
}

/// Copies in large chunks. `io::copy` alone would make a system call for every 8 KiB.
pub(super) fn copy(from: impl Read, to: &mut impl Write) -> io::Result<u64> {
    io::copy(&mut BufReader::with_capacity(CHUNK_BYTES, from), to)
}

struct CrcWriter<W> {
    inner: W,
    crc: crc32fast::Hasher,
}

impl<W: Write> Write for CrcWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.crc.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn slot(folder: &Path, name: &str) -> BootSlot {
        let (folder, name) = (folder.to_owned(), name.to_owned());
        BootSlot { folder, name }
    }

    fn filled(slot: &BootSlot) -> PendingSave<'_> {
        let mut pending = slot.begin_save().unwrap();
        pending.fill(&b"stream"[..], || "console".into()).unwrap();
        pending
    }

    #[test]
    fn a_file_that_is_changed_cut_or_renamed_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, other] = ["a", "b"].map(|name| slot(folder.path(), name));
        filled(&ours).commit().unwrap();
        let saved = ours.open().unwrap();
        assert_eq!(io::read_to_string(saved.stream).unwrap(), "stream");
        assert_eq!(saved.console, b"console");

        let intact = fs::read(ours.path()).unwrap();
        fs::write(other.path(), &intact).unwrap();
        assert!(other.open().is_err());
        for at in 0..intact.len() {
            let mut changed = intact.clone();
            changed[at] ^= 1;
            for damaged in [&changed, &intact[..at]] {
                fs::write(ours.path(), damaged).unwrap();
                assert!(ours.open().is_err(), "{damaged:?}");
            }
        }
    }

    #[test]
    fn one_lab_saves_at_a_time_and_an_abandoned_save_leaves_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let slot = slot(folder.path(), "a");
        let pending = filled(&slot);
        assert!(slot.begin_save().is_err() && slot.open().is_err());
        drop(pending);
        assert!(!slot.partial_path().exists() && !slot.path().exists());
    }

    #[test]
    fn the_least_recently_used_boot_is_evicted() {
        let folder = tempfile::tempdir().unwrap();
        let slots = ["a", "b", "c"].map(|name| slot(folder.path(), name));
        for (slot, second) in slots.iter().zip(1..) {
            filled(slot).commit().unwrap();
            let saved_at = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            let file = File::open(slot.path()).unwrap();
            file.set_modified(saved_at).unwrap();
        }
        slots[0].open().unwrap();
        let file_len = fs::metadata(slots[0].path()).unwrap().len();
        evict_oldest(folder.path(), 2 * file_len).unwrap();
        assert_eq!(slots.map(|it| it.path().exists()), [true, false, true]);
    }
}
