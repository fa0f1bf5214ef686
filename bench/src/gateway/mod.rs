//! The gateway pair beside HAProxy and nginx pairs. `docs/gateway-performance.md` gives the method.

mod at_rest;
mod configuration;
mod http;
mod loads;
mod network;
mod pairs;
mod process;
mod report;
mod tools;

use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use network::Network;
use pairs::{Pair, Path, Site};
use report::Samples;

#[derive(clap::Args)]
pub struct Args {
    /// Run only these, comma-separated [default: all]
    #[arg(long, value_name = "LOADS", value_delimiter = ',')]
    only: Vec<Load>,
    /// How often each path is measured under each load
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The length of one measurement
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    seconds: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Load {
    Bulk,
    Requests,
    Connections,
    Latency,
    BesideBulk,
    Stalled,
    LongPath,
    StalledLongPath,
    Idle,
    AtRest,
}

const PROXIES: [Path; 3] = [Path::Farside, Path::Haproxy, Path::Nginx];
const ALL: [Path; 4] = [Path::Farside, Path::Haproxy, Path::Nginx, Path::Direct];
const LONG_ROUND_TRIP: Duration = Duration::from_millis(50);

pub fn run(args: &Args) -> Result<()> {
    tools::prepare()?;
    let loads = if args.only.is_empty() { Load::value_variants() } else { &args.only };
    let mut samples = Samples::default();
    let mut outcome = measure_pairs(args, loads, &mut samples);
    // Last, since it changes what runs in the lab.
    if outcome.is_ok() && loads.contains(&Load::AtRest) {
        outcome = at_rest::measure(&mut samples);
    }
    print!("{}", samples.report());
    outcome
}

fn measure_pairs(args: &Args, loads: &[Load], samples: &mut Samples) -> Result<()> {
    let short = Site::start(Network::loopback()?)?;
    let long = Site::start(Network::delayed(LONG_ROUND_TRIP)?)?;
    let time = Duration::from_secs(args.seconds.into());
    for round in 0..usize::from(args.rounds) {
        eprintln!("Round {} of {}", round + 1, args.rounds);
        for &load in loads {
            let (site, paths): (_, &[Path]) = match load {
                Load::Connections => (&short, &ALL),
                Load::LongPath => (&long, &[Path::Farside, Path::Direct]),
                Load::StalledLongPath if round == 0 => (&long, &[Path::Farside]),
                Load::Idle if round == 0 => (&short, &PROXIES),
                Load::StalledLongPath | Load::Idle | Load::AtRest => continue,
                _ => (&short, &PROXIES),
            };
            // Each round starts with another path, and each measurement with fresh processes.
            for &path in paths.iter().cycle().skip(round).take(paths.len()) {
                let measure = || {
                    let pair = site.pair(path)?;
                    site.network.near.enter(|| apply(load, &pair, time))
                };
                let figures = measure().with_context(|| format!("{load:?} through {path:?}"))?;
                figures.into_iter().for_each(|(figure, value)| samples.add(figure, path, value));
            }
        }
    }
    Ok(())
}

fn apply(load: Load, pair: &Pair, time: Duration) -> Result<loads::Figures> {
    match load {
        Load::Bulk => loads::bulk(pair, time),
        Load::Requests => loads::requests(pair, time),
        Load::Connections => loads::connections(pair, time),
        Load::Latency => loads::latency(pair, time),
        Load::BesideBulk => loads::beside_bulk(pair, time),
        Load::Stalled => loads::stalled(pair, time),
        Load::LongPath => loads::long_path(pair, time),
        Load::StalledLongPath => loads::stalled_on_long_path(pair),
        Load::Idle => loads::idle(pair),
        Load::AtRest => Ok(Vec::new()),
    }
}
