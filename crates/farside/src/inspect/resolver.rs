//! Asks the cluster's own DNS server, over TCP through a port-forward.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::cluster::Cluster;
use crate::inspect::forward;

const DEADLINE: Duration = Duration::from_secs(5);

/// The addresses of one family. An error means that the server could not be asked.
pub async fn lookup(cluster: &Cluster, name: &str, ipv6: bool) -> anyhow::Result<Vec<IpAddr>> {
    tokio::time::timeout(DEADLINE, ask(cluster, name, ipv6)).await.context("it did not answer")?
}

async fn ask(cluster: &Cluster, name: &str, ipv6: bool) -> anyhow::Result<Vec<IpAddr>> {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), "kube-system");
    let running = ListParams::default().labels("k8s-app=kube-dns").fields("status.phase=Running");
    let servers = pods.list_metadata(&running).await?;
    let server = servers.iter().find(|pod| pod.metadata.deletion_timestamp.is_none());
    let server = server.context("kube-system has no pod labelled k8s-app=kube-dns")?;

    let mut query = Packet::new_query(1);
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    let kind = if ipv6 { TYPE::AAAA } else { TYPE::A };
    query.questions.push(Question::new(Name::new(name)?, kind.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec()?;
    let mut stream = forward::open(&pods, &server.name_any(), 53).await?;
    stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes()[..], &query].concat()).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;

    let reply = Packet::parse(&reply)?;
    let address = |record: &simple_dns::ResourceRecord<'_>| match &record.rdata {
        RData::A(a) => Some(Ipv4Addr::from(a.address).into()),
        RData::AAAA(aaaa) => Some(Ipv6Addr::from(aaaa.address).into()),
        _ => None,
    };
    Ok(reply.answers.iter().filter_map(address).collect())
}
