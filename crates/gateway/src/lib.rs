//! The farside gateway: route listeners out, authorization in.

mod options;

pub use options::Options;

/// Serves until SIGTERM, and then drains.
pub fn run(options: Options) -> anyhow::Result<()> {
    anyhow::bail!("the gateway of {} cannot serve yet", options.cluster_name)
}
