//! Running out of file descriptors. The limit is the whole process's, so this has one to itself.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

#[allow(dead_code)]
#[path = "loopback/rig.rs"]
mod rig;

use farside_tunnel::CatalogStream;
use rig::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[tokio::test]
async fn a_server_without_descriptors_serves_what_it_has_and_recovers() {
    let rig = Rig::start().await;
    let (mut app, mut pod) = rig.connect().await;
    // These wait in the listener's queue, where the server finds them with no descriptor left.
    let _waiting = [(); 4].map(|()| std::net::TcpStream::connect(rig.exporter.address).unwrap());
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    assert!(std::fs::File::open("/dev/null").is_err());
    for _ in 0..100 {
        assert_alive(&mut app, &mut pod).await;
    }

    setrlimit(Resource::Nofile, limit).unwrap();
    CatalogStream::open(&rig.config()).await.unwrap();
    assert_alive(&mut app, &mut pod).await;
}
