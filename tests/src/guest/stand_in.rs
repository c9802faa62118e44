//! A command that reaches a guest as `ssh` reaches a machine, for `--peer-shell`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use rockfall_lab::{Peer, Process};
use tempfile::TempDir;

/// The local side, as a script. Its arguments: the folder of FIFOs, and the command for the guest.
const CLIENT: &str = r#"
cd "$1" && shift
echo "$*" >command
exec 3<&0
cat <&3 >input 2>/dev/null &
cat <errors >&2 &
cat <output
wait $!
exit "$(cat status)"
"#;

/// A substitute for `ssh`, which accepts one login.
pub struct StandIn {
    folder: TempDir,
    process: Arc<OnceLock<Process>>,
}

impl StandIn {
    /// Starts a thread that waits for the login, and runs its command in `guest`.
    pub fn new(guest: &Peer) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("client"), CLIENT).unwrap();
        for pipe in ["command", "input", "output", "errors"] {
            mkfifo(&folder.path().join(pipe), Mode::S_IRWXU).unwrap();
        }
        let process = Arc::new(OnceLock::new());
        let (guest, pipes, process_cell) = (
            guest.clone(),
            folder.path().to_owned(),
            Arc::clone(&process),
        );
        thread::spawn(move || {
            let command = fs::read_to_string(pipes.join("command")).unwrap();
            let process = process_cell.get_or_init(|| guest.spawn(command.trim()).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| forward_input(&pipes, process));
                forward_output(&pipes, process)
            })
        });
        Self { folder, process }
    }

    /// The value for `--peer-shell`.
    pub fn shell(&self) -> String {
        format!("sh '{0}/client' '{0}'", self.folder.path().display())
    }

    /// Closes the remote command's input, as a lost connection does.
    pub fn cut_off(&self) {
        self.process.wait().close_input().unwrap();
    }
}

fn forward_input(pipes: &Path, process: &Process) -> Option<()> {
    let (mut input, mut chunk) = (File::open(pipes.join("input")).ok()?, vec![0; 1 << 20]);
    while let Ok(len @ 1..) = input.read(&mut chunk) {
        process.write(&chunk[..len]).ok()?;
    }
    process.close_input().ok()
}

fn forward_output(pipes: &Path, process: &Process) -> Option<()> {
    let open = |name| File::create(pipes.join(name)).ok();
    let (mut output, mut errors) = (open("output")?, open("errors")?);
    loop {
        let (out, err) = process.take_output(Duration::MAX).ok()?;
        if out.is_empty() && err.is_empty() {
            let status = process.exit()?.shell_status();
            return fs::write(pipes.join("status"), status.to_string()).ok();
        }
        output.write_all(&out).and(errors.write_all(&err)).ok()?;
    }
}
