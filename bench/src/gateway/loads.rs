//! Each load, applied to one pair from inside the near network.

use std::io::Read;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use farside_e2e::each;
use rustix::process::{Pid, Signal, kill_process};

use super::http::Client;
use super::pairs::{ORIGIN, Pair};
use super::process::{self, Process};
use super::report::Figure;
use super::tools::WRK;

pub type Figures = Vec<(Figure, f64)>;

const SECOND: Duration = Duration::from_secs(1);
const IDLE_CONNECTIONS: usize = 5000;
const STALLED_READERS: usize = 100;
/// More than a pair has tunnels, so that some pings share one with the load beside them.
const PINGERS: usize = 4;

pub fn bulk(pair: &Pair, time: Duration) -> Result<Figures> {
    let mut client = Client::connect(pair.address)?;
    download(&mut client, SECOND / 4)?;
    let cpu = pair.cpu_seconds()?;
    let (gigabytes, seconds) = download(&mut client, time)?;
    let cpu = pair.cpu_seconds()? - cpu;
    Ok(vec![(Figure::Bulk, gigabytes * 8.0 / seconds), (Figure::CpuPerGigabyte, cpu / gigabytes)])
}

/// From the first byte of a new connection, so that the time to open the windows counts.
pub fn long_path(pair: &Pair, time: Duration) -> Result<Figures> {
    let (gigabytes, seconds) = download(&mut Client::connect(pair.address)?, time * 2)?;
    Ok(vec![(Figure::LongPath, gigabytes * 8.0 / seconds)])
}

pub fn requests(pair: &Pair, time: Duration) -> Result<Figures> {
    let (rate, cpu) = wrk(pair, time, &["-c64"])?;
    Ok(vec![(Figure::Requests, rate), (Figure::CpuPerRequest, cpu * 1e6)])
}

pub fn connections(pair: &Pair, time: Duration) -> Result<Figures> {
    Ok(vec![(Figure::Connections, wrk(pair, time, &["-c16", "-H", "Connection: close"])?.0)])
}

pub fn latency(pair: &Pair, time: Duration) -> Result<Figures> {
    let [median, tail] = ping(pair, 1, time)?;
    Ok(vec![(Figure::Median, median), (Figure::Tail, tail)])
}

pub fn beside_bulk(pair: &Pair, time: Duration) -> Result<Figures> {
    let (mut client, done) = (Client::connect(pair.address)?, AtomicBool::new(false));
    download(&mut client, SECOND / 4)?;
    thread::scope(|scope| {
        let bulk = scope.spawn(|| download_while(&mut client, 1 << 20, || !done.load(Relaxed)));
        let pings = ping(pair, PINGERS, time);
        done.store(true, Relaxed);
        bulk.join().ok().context("the download panicked")??;
        Ok(vec![(Figure::TailBesideBulk, pings?[1])])
    })
}

pub fn stalled(pair: &Pair, time: Duration) -> Result<Figures> {
    let (_readers, growth) = stall(pair, SECOND)?;
    let [_, tail] = ping(pair, PINGERS, time)?;
    let memory = growth.iter().sum::<f64>() / 1024.0;
    Ok(vec![(Figure::TailBesideStalled, tail), (Figure::StalledMemory, memory)])
}

pub fn stalled_on_long_path(pair: &Pair) -> Result<Figures> {
    let (mut readers, growth) = stall(pair, 4 * SECOND)?;
    Client::connect(pair.address)?.ping()?;
    // None was dropped to keep the figure down.
    each(&mut readers, |reader| download_while(reader, 64 << 10, for_time(SECOND)))?;
    Ok(vec![(Figure::StalledMemoryLongPath, largest(&growth) / 1024.0)])
}

pub fn idle(pair: &Pair) -> Result<Figures> {
    let before = pair.resident_kib()?;
    let mut held = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        held.push_mut(Client::connect(pair.address)?).ping()?;
    }
    sleep(SECOND);
    let growth = growth(pair, &before)?;
    held.iter_mut().try_for_each(|client| client.ping().map(drop))?;
    Ok(vec![(Figure::IdleMemory, largest(&growth) / IDLE_CONNECTIONS as f64)])
}

/// Readers that ran flat out for `time` and then stopped, and the KiB that each hop has gained.
fn stall(pair: &Pair, time: Duration) -> Result<(Vec<Client>, Vec<f64>)> {
    let before = pair.resident_kib()?;
    let mut readers = clients(pair, STALLED_READERS)?;
    each(&mut readers, |reader| download_while(reader, 64 << 10, for_time(time)))?;
    // Until every buffer on the way is full, and the hops have nothing left to do.
    let mut cpu = f64::NAN;
    while std::mem::replace(&mut cpu, pair.cpu_seconds()?) != cpu {
        sleep(SECOND / 2);
    }
    Ok((readers, growth(pair, &before)?))
}

fn growth(pair: &Pair, before: &[f64]) -> Result<Vec<f64>> {
    Ok(pair.resident_kib()?.iter().zip(before).map(|(now, before)| now - before).collect())
}

fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn clients(pair: &Pair, count: usize) -> Result<Vec<Client>> {
    let connect = |_| {
        let mut client = Client::connect(pair.address)?;
        client.ping().map(|_| client)
    };
    (0..count).map(connect).collect()
}

/// Gigabytes, and the seconds that they took.
fn download(client: &mut Client, time: Duration) -> Result<(f64, f64)> {
    let start = Instant::now();
    let bytes = download_while(client, 1 << 20, for_time(time))?;
    Ok((bytes as f64 / 1e9, start.elapsed().as_secs_f64()))
}

fn download_while(client: &mut Client, buffer: usize, go_on: impl Fn() -> bool) -> Result<usize> {
    let (mut buffer, mut total) = (vec![0; buffer], 0);
    while go_on() {
        total += client.download(&mut buffer)?;
    }
    Ok(total)
}

fn for_time(time: Duration) -> impl Fn() -> bool {
    let end = Instant::now() + time;
    move || Instant::now() < end
}

/// The median and 99th percentile, in microseconds, of requests on these connections in turn.
/// wrk would add made-up samples to its percentiles.
fn ping(pair: &Pair, connections: usize, time: Duration) -> Result<[f64; 2]> {
    let (mut clients, mut times) = (clients(pair, connections)?, Vec::new());
    let go_on = for_time(time);
    while go_on() {
        for client in &mut clients {
            times.push(client.ping()?);
        }
    }
    times.sort();
    Ok([50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e6))
}

/// Requests a second and the hops' CPU seconds for each, after a second in which wrk connects.
fn wrk(pair: &Pair, time: Duration, options: &[&str]) -> Result<(f64, f64)> {
    let mut command = process::command(WRK);
    command.args(["-t1", "-d1h"]).args(options).arg(format!("http://{}/small", pair.address));
    let mut load = Process::start(command.stdout(Stdio::piped()))?;
    let mut origin = Client::connect(ORIGIN)?;
    let mut read = || anyhow::Ok((origin.served()?, pair.cpu_seconds()?, Instant::now()));
    sleep(SECOND);
    let before = read()?;
    sleep(time);
    let after = read()?;

    kill_process(Pid::from_child(&load.0), Signal::INT)?;
    let mut summary = String::new();
    load.0.stdout.take().context("no output")?.read_to_string(&mut summary)?;
    let requests = after.0 - before.0 - 1.0;
    let failed = summary.contains("Socket errors") || summary.contains("Non-2xx");
    ensure!(requests > 0.0 && !failed, "requests failed:\n{summary}");
    Ok((requests / (after.2 - before.2).as_secs_f64(), (after.1 - before.1) / requests))
}
