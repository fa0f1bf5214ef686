//! A firewall in front of an exporter, which turns on the open tunnels and lets new ones through.

use farside_e2e::*;

const REMOVE: &str = "add table ip firewall\ndelete table ip firewall\n";

/// It is gone once dropped.
pub struct Firewall {
    exporter: Cluster,
    importer_ip: String,
}

impl Firewall {
    pub fn between(importer: Cluster, exporter: Cluster) -> Result<Self> {
        Ok(Self { exporter, importer_ip: importer.node_ip()? })
    }

    pub fn reset_tunnels(&self) -> Result<()> {
        self.strike("reject with tcp reset")
    }

    pub fn forget_tunnels(&self) -> Result<()> {
        self.strike("drop")
    }

    /// Waits until a packet has met the verdict.
    fn strike(&self, verdict: &str) -> Result<()> {
        let rules = include_str!("firewall.nft")
            .replace("$importer", &self.importer_ip)
            .replace("$mark", &fastrand::u32(1..).to_string())
            .replace("$verdict", verdict);
        self.nft(&format!("{REMOVE}{rules}"))?;
        eventually("the firewall has hit a tunnel", || {
            let counter = self.nft("list counter ip firewall hits")?;
            ensure!(!counter.contains("packets 0 "), "it has not");
            Ok(())
        })
    }

    fn nft(&self, script: &str) -> Result<String> {
        self.exporter.program("nft").args(["-f", "-"]).stdin(script).run()
    }
}

impl Drop for Firewall {
    fn drop(&mut self) {
        self.nft(REMOVE).ok();
    }
}
