//! What processes consume, as Linux accounts for it.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::ClockId;
use serde::Serialize;

const SAMPLE_PERIOD: Duration = Duration::from_millis(20);

/// The time that one phase of a workload took, in seconds. CPU time is user and kernel time together.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    seconds: f64,
    server_cpu: f64,
    generator_cpu: f64,
}

pub fn measure<T>(server: &[i32], phase: impl FnOnce() -> Result<T>) -> Result<(T, Cost)> {
    let generator = [std::process::id() as i32];
    let (server_before, generator_before, start) = (cpu(server)?, cpu(&generator)?, Instant::now());
    let value = phase()?;
    let cost = Cost {
        seconds: start.elapsed().as_secs_f64(),
        server_cpu: (cpu(server)? - server_before).as_secs_f64(),
        generator_cpu: (cpu(&generator)? - generator_before).as_secs_f64(),
    };
    Ok((value, cost))
}

/// Runs `phase`, and gives the most that the processes' resident memory was seen to grow in it, in bytes.
pub fn peak_growth<T>(pids: &[i32], phase: impl FnOnce() -> Result<T>) -> Result<(T, i64)> {
    // These are counters, so reading them often does not hold the server up as `memory` would.
    let resident = || sum_of(pids, "status", ["RssAnon:", "RssShmem:"]);
    let before = resident()?;
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut peak = before;
            while ended.recv_timeout(SAMPLE_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                peak = peak.max(resident()?);
            }
            anyhow::Ok(peak.max(resident()?))
        });
        let value = phase();
        drop(running);
        Ok((value?, sampler.join().expect("the sampler returns its errors")? - before))
    })
}

pub fn percentile_ms(micros: &mut [u32], percent: usize) -> f64 {
    let rank = (micros.len() * percent).div_ceil(100) - 1;
    f64::from(*micros.select_nth_unstable(rank).1) / 1000.0
}

/// A process's CPU clock counts nanoseconds, and includes threads that have ended. No file in /proc does both.
fn cpu(pids: &[i32]) -> Result<Duration> {
    let time = |pid| cpu_clock(pid)?.now().map(Duration::from);
    pids.iter().map(|&pid| time(pid).with_context(|| format!("reading the CPU time of process {pid}"))).sum()
}

#[cfg(target_os = "linux")]
fn cpu_clock(pid: i32) -> nix::Result<ClockId> {
    ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid))
}

/// The workspace builds elsewhere too, though the benchmarks do not run there.
#[cfg(not(target_os = "linux"))]
fn cpu_clock(_: i32) -> nix::Result<ClockId> {
    Err(nix::Error::ENOSYS)
}

/// The proportional set size in bytes, less mapped files, whose share moves whenever another process maps them.
pub fn memory(pids: &[i32]) -> Result<i64> {
    sum_of(pids, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
}

fn sum_of(pids: &[i32], file: &str, fields: [&str; 2]) -> Result<i64> {
    let mut kilobytes = 0;
    for pid in pids {
        let path = format!("/proc/{pid}/{file}");
        let text = std::fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
        for field in fields {
            let size = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            kilobytes += size.with_context(|| format!("{path} lacks {field}"))?.trim().parse::<i64>()?;
        }
    }
    Ok(kilobytes * 1024)
}
