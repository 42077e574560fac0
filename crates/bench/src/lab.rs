//! Running programs for their figures, on a fabric of the benchmark's own.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use softhca_client::{await_listener, free_port};
use tempfile::{NamedTempFile, TempDir};

use crate::limits::two_cpus;
use crate::workloads::Workload;

pub enum Measure {
    /// A command line that prints one figure. `--mmap` gets a file for each side.
    Perftest(String),
    UcxLatency,
    UcxRate,
    UcxBandwidth {
        bytes: usize,
        messages: usize,
    },
    Own(Workload),
    ColdStart,
    IdleCpu,
    IdleMemory,
}

pub struct Lab {
    softhca: PathBuf,
    directory: TempDir,
    files: [NamedTempFile; 2],
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}

/// The word at `index` in the last line.
fn figure(printed: &str, index: usize) -> Result<f64> {
    let word =
        printed.trim_end().lines().last().and_then(|line| line.split_whitespace().nth(index));
    word.and_then(|word| word.parse().ok()).with_context(|| format!("no figure in {printed:?}"))
}

/// Runs a server and its client, each on a CPU of its own, and returns what the client printed.
fn run_pair(side: impl Fn(usize) -> Command) -> Result<String> {
    let port = free_port();
    let [mut server, mut client] = [0, 1].map(|index| {
        let (inner, mut pinned) = (side(index), Command::new("timeout"));
        pinned
            .args(["120", "taskset", "-c", &two_cpus()[index].to_string()])
            .arg(inner.get_program())
            .args(inner.get_args());
        pinned
            .args(["-p", &port.to_string()])
            .envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        pinned
    });
    let mut running = server.stdout(Stdio::null()).spawn()?;
    ensure!(await_listener(&mut running, port), "{server:?} did not start");
    let printed = output_of(client.arg("127.0.0.1"));
    ensure!(running.wait()?.success() || printed.is_err(), "{server:?} failed");
    printed
}

/// Returns the final line's overall latency in µs, and its overall messages per second.
fn ucx(test: &str, bytes: usize, messages: usize) -> Result<(f64, f64)> {
    let printed = run_pair(|_| {
        let mut command = Command::new("ucx_perftest");
        command.env("UCX_TLS", "posix,cma,self").args([
            "-f",
            "-t",
            test,
            "-s",
            &bytes.to_string(),
            "-n",
            &messages.to_string(),
        ]);
        command.args(["-w", &(messages / 10).min(10_000).to_string()]);
        command
    })?;
    Ok((figure(&printed, 3)?, figure(&printed, 7)?))
}

impl Lab {
    pub fn new(softhca: Option<PathBuf>) -> Result<Self> {
        let softhca = softhca
            .map_or_else(|| env::current_exe().map(|own| own.with_file_name("softhca")), Ok)?;
        let file = || -> Result<NamedTempFile> {
            let file = NamedTempFile::new_in("/dev/shm")?;
            file.as_file().set_len(8 << 20)?;
            Ok(file)
        };
        let lab = Self { softhca, directory: TempDir::new()?, files: [file()?, file()?] };
        output_of(&mut lab.softhca(&["up"]))?;
        Ok(lab)
    }

    fn softhca(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.softhca);
        command.env("SOFTHCA_DIR", self.directory.path()).args(arguments);
        command
    }

    pub fn measure(&self, measure: &Measure) -> Result<f64> {
        match measure {
            Measure::Perftest(words) => self.perftest(words),
            Measure::UcxLatency => Ok(ucx("tag_lat", 8, 300_000)?.0),
            Measure::UcxRate => Ok(ucx("tag_bw", 8, 5_000_000)?.1 / 1e6),
            Measure::UcxBandwidth { bytes, messages } => {
                Ok(ucx("tag_bw", *bytes, *messages)?.1 * *bytes as f64 / 1e9)
            }
            Measure::Own(workload) => {
                let mut command = self.softhca(&["run", "--"]);
                figure(
                    &output_of(
                        command
                            .arg(env::current_exe()?)
                            .arg("--workload")
                            .arg(serde_json::to_string(workload)?),
                    )?,
                    0,
                )
            }
            Measure::ColdStart => self.cold_start(),
            Measure::IdleCpu => {
                let file = self.daemons("schedstat")?;
                let nanoseconds_run = || figure(&fs::read_to_string(&file)?, 0);
                let before = nanoseconds_run()?;
                std::thread::sleep(Duration::from_secs(1));
                Ok((nanoseconds_run()? - before) / 1e6)
            }
            Measure::IdleMemory => Ok(figure(&fs::read_to_string(self.daemons("statm")?)?, 1)?
                * rustix::param::page_size() as f64
                / 1e6),
        }
    }

    fn perftest(&self, words: &str) -> Result<f64> {
        let printed = run_pair(|side| {
            let mut command = self.softhca(&["run", "--"]);
            for word in words.split(' ').chain(["-F"]).chain(words.contains("_bw").then_some("-N"))
            {
                command.arg(if word == "--mmap" {
                    format!("--mmap={}", self.files[side].path().display())
                } else {
                    word.to_owned()
                });
            }
            command
        })?;
        Ok(figure(&printed, 0)? / if words.contains("gbits") { 8.0 } else { 1.0 })
    }

    /// With no daemon, no unpacked library and no directory.
    fn cold_start(&self) -> Result<f64> {
        let parent = TempDir::new()?;
        let run = |arguments: &[&str]| {
            output_of(self.softhca(arguments).env("SOFTHCA_DIR", parent.path().join("fabric")))
        };
        let started = Instant::now();
        ensure!(
            run(&["run", "--", "ibv_devices"])?.contains("softhca0"),
            "ibv_devices found no adapter"
        );
        let elapsed = started.elapsed();
        run(&["down"])?;
        Ok(elapsed.as_secs_f64() * 1e3)
    }

    /// A file about the daemon that has served the other rows, once it has gone quiet.
    fn daemons(&self, name: &str) -> Result<String> {
        let status: serde_json::Value =
            serde_json::from_str(&output_of(&mut self.softhca(&["status", "--json"]))?)?;
        std::thread::sleep(Duration::from_millis(100));
        Ok(format!("/proc/{}/{name}", status["pid"]))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.softhca(&["down"]).output();
    }
}
