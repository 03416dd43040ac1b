//! Running a program on a tenant's file, under limits.

use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, Signal, nice, set_parent_process_death_signal, setrlimit};

use crate::{Error, Watcher};

const MEMORY_LIMIT: u64 = 2 << 30;
/// A run may take this long, plus a second for each `SLOWEST_RATE` bytes of its input.
const BASE_TIME_LIMIT: Duration = Duration::from_secs(1800);
const SLOWEST_RATE: u64 = 2 << 20;
const MESSAGE_LIMIT: u64 = 4096;
const GLANCE: Duration = Duration::from_millis(50);

pub(crate) struct Program {
    pub(crate) command: Command,
    /// The longest file that it may write.
    pub(crate) file_limit: u64,
    name: &'static str,
    package: &'static str,
    time_limit: Duration,
}

pub(crate) struct Exit {
    pub(crate) status: ExitStatus,
    message: String,
}

impl Program {
    pub(crate) fn new(name: &'static str, package: &'static str, input_bytes: u64) -> Self {
        let mut command = Command::new(name);
        // Compressors take options from the environment, and the provisioner's may hold a token.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
        let time_limit = BASE_TIME_LIMIT + Duration::from_secs(input_bytes / SLOWEST_RATE);
        Self { command, file_limit: 0, name, package, time_limit }
    }

    /// `read` takes all of its output. If that fails, the program is killed.
    pub(crate) fn run<T: Send>(
        mut self,
        watcher: &dyn Watcher,
        read: impl FnOnce(ChildStdout) -> Result<T, Error> + Send,
    ) -> Result<(Exit, T), Error> {
        let limits = [(Resource::Data, MEMORY_LIMIT), (Resource::Fsize, self.file_limit), (Resource::Core, 0)];
        let confine = move || {
            for (resource, limit) in limits {
                setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) })?;
            }
            // Nodes' disks come first.
            nice(10)?;
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure only makes system calls: it neither allocates nor locks between fork and exec.
        unsafe { self.command.pre_exec(confine) };
        // In a group of its own, a Ctrl-C that is meant for the provisioner does not look like a damaged file.
        let mut child = match self.command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::NoProgram { program: self.name, package: self.package });
            }
            spawned => spawned?,
        };
        let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let deadline = Instant::now() + self.time_limit;
        thread::scope(|scope| {
            let message = scope.spawn(move || {
                let mut message = Vec::new();
                _ = stderr.by_ref().take(MESSAGE_LIMIT).read_to_end(&mut message);
                _ = io::copy(&mut stderr, &mut io::sink());
                String::from_utf8_lossy(&message).into_owned()
            });
            let (sender, output) = mpsc::channel();
            scope.spawn(move || _ = sender.send(read(stdout)));
            let mut result = None;
            let outcome = loop {
                let pause = if result.is_some() { Duration::from_millis(1) } else { GLANCE };
                match output.recv_timeout(pause) {
                    Ok(Ok(value)) => result = Some(value),
                    Ok(Err(error)) => break Err(error),
                    Err(RecvTimeoutError::Disconnected) => thread::sleep(pause),
                    Err(RecvTimeoutError::Timeout) => {}
                }
                if watcher.is_cancelled() {
                    break Err(Error::Cancelled);
                } else if Instant::now() > deadline {
                    break Err(Error::TimedOut(self.name));
                } else if let Some(value) = result.take_if(|_| !matches!(child.try_wait(), Ok(None))) {
                    break Ok(value);
                }
            };
            child.kill()?;
            let exit = Exit { status: child.wait()?, message: message.join().unwrap_or_default() };
            // A service manager that stops the provisioner signals its children too.
            match exit.status.signal() {
                Some(signal) if signal == Signal::TERM.as_raw() => Err(Error::Cancelled),
                _ => outcome.map(|value| (exit, value)),
            }
        })
    }
}

impl Exit {
    /// Unless it succeeded, the failure in its own first words.
    pub(crate) fn require_success(&self, format: &'static str) -> Result<(), Error> {
        if self.status.success() {
            return Ok(());
        }
        if self.message.contains("No space left on device") || self.message.contains("Disk quota exceeded") {
            return Err(Error::Full);
        }
        let line = self.message.lines().find(|line| !line.is_empty());
        let detail = line.map_or_else(|| self.status.to_string(), |line| line.trim().chars().take(300).collect());
        Err(Error::Damaged { format, detail })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Step;

    struct Cancelled(bool);

    impl Watcher for Cancelled {
        fn progress(&self, _: Step, _: u8) {}

        fn is_cancelled(&self) -> bool {
            self.0
        }
    }

    fn shell(script: &str, time_limit: Duration, watcher: Cancelled) -> Result<String, Error> {
        let mut program = Program { time_limit, file_limit: 4096, ..Program::new("sh", "dash", 0) };
        program.command.args(["-c", script]);
        Ok(program.run(&watcher, |output| Ok(io::read_to_string(output)?))?.1)
    }

    #[test]
    fn a_run_is_killed_when_its_time_is_up_or_it_is_cancelled() {
        for script in ["exec sleep 1000", "exec sleep 1000 >&-"] {
            assert!(matches!(shell(script, Duration::ZERO, Cancelled(false)), Err(Error::TimedOut("sh"))));
            assert!(matches!(shell(script, BASE_TIME_LIMIT, Cancelled(true)), Err(Error::Cancelled)));
        }
    }

    #[test]
    fn a_run_has_its_limits_of_memory_and_output() {
        let limits = shell("ulimit -d; ulimit -f", BASE_TIME_LIMIT, Cancelled(false)).unwrap();
        assert_eq!(limits, format!("{}\n8\n", MEMORY_LIMIT / 1024));
    }
}
