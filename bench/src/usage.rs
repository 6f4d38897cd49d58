//! What processes consume, as Linux accounts for it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::time::ClockId;
use serde::Serialize;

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
    let mut kilobytes = 0;
    for pid in pids {
        let path = format!("/proc/{pid}/smaps_rollup");
        let text = std::fs::read_to_string(&path).with_context(|| format!("reading {path}"))?;
        for field in ["Pss_Anon:", "Pss_Shmem:"] {
            let size = text.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
            kilobytes += size.with_context(|| format!("{path} lacks {field}"))?.trim().parse::<i64>()?;
        }
    }
    Ok(kilobytes * 1024)
}
