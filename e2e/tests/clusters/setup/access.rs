//! The command line reaches clusters as kubectl does, and behaves in pipes and on terminals.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::{fs, thread};

use farside_e2e::*;

use super::{on_terminal, refused};

fn printed_name(command: Cmd) -> Result<String> {
    text(&parse_yaml(&command.run()?)?[0], "/metadata/name")
}

fn kubeconfig_of(cluster: Cluster) -> Result<Value> {
    cluster.kubectl(&["config", "view", "--minify", "--flatten", "-o", "json"]).json()
}

#[test]
fn kubeconfigs_merge_as_in_kubectl() -> Result<()> {
    shared(|_| {
        let dir = tempfile::tempdir()?;
        let [missing, west, east] = ["missing", "west", "east"].map(|name| dir.path().join(name));
        fs::write(&west, kubeconfig_of(WEST)?.to_string())?;
        fs::write(&east, kubeconfig_of(EAST)?.to_string())?;
        let list = std::env::join_paths([&missing, &west, &east])?;
        let allow = |args: &[&str]| farside(&["allow"]).args(args).env("KUBECONFIG", &list);

        assert_eq!(printed_name(allow(&[]))?, "west");
        assert_eq!(printed_name(allow(&["--context", "east"]))?, "east");
        assert_eq!(printed_name(allow(&["--kubeconfig"]).arg(&east))?, "east");
        refused(
            allow(&["--context", "west", "--kubeconfig"]).arg(&east),
            &["no context \"west\""],
        )?;
        refused(allow(&["--kubeconfig"]).arg(&missing), &["cannot read the kubeconfig"]).map(drop)
    })
}

#[test]
fn an_exec_plugin_gives_the_credentials() -> Result<()> {
    shared(|_| {
        let dir = tempfile::tempdir()?;
        let mut config = kubeconfig_of(WEST)?;
        let token = ["create", "token", "farside-controller", "--duration=10m"];
        let version = "client.authentication.k8s.io/v1";
        let credential = |token: &str| {
            let status = json!({"token": token.trim()});
            json!({"apiVersion": version, "kind": "ExecCredential", "status": status})
        };
        let answer = dir.path().join("credential");
        // Not a script of our own: one that another thread still holds open cannot be run.
        std::os::unix::fs::symlink("/bin/cat", dir.path().join("cat"))?;
        let exec = json!({
            "apiVersion": version, "command": "./cat", "args": [answer], "interactiveMode": "Never",
        });
        config["users"][0]["user"] = json!({"exec": exec});
        let file = dir.path().join("config");
        fs::write(&file, config.to_string())?;
        let allow = || farside(&["allow", "--kubeconfig"]).arg(&file);

        refused(allow(), &["cannot log in to context \"west\"", "No such file"])?;
        fs::write(&answer, credential("wrong").to_string())?;
        refused(allow(), &["refused the kubeconfig's credentials"])?;
        fs::write(&answer, credential(&WEST.system().kubectl(&token).run()?).to_string())?;
        assert_eq!(printed_name(allow())?, "west");
        Ok(())
    })
}

#[test]
fn a_terminal_is_asked_before_a_removal_and_gets_colour() -> Result<()> {
    shared(|_| {
        each(["unlink west", "revoke west", "uninstall --force"], |command| {
            let shown = on_terminal(&format!("{command} --context north"), "")?;
            let asked =
                shown.stdout.contains("[y/N]") && shown.stdout.contains("nothing was changed");
            let coloured = shown.stdout.contains("\x1b[31merror:");
            ensure!(shown.code == Some(1) && asked && coloured, "{command}: {shown}");
            Ok(())
        })?;
        for kept in ["clusterlink/west", "clustergrant/west", "namespace/farside"] {
            assert_eq!(NORTH.get(kept)?["metadata"]["deletionTimestamp"], Value::Null);
        }
        Ok(())
    })
}

#[test]
fn manifests_need_no_cluster_and_a_closed_pipe_is_no_failure() -> Result<()> {
    let install = || {
        let flags = ["--cluster-name=a", "--cluster-domain=A.example.", "--image=farside:1"];
        farside(&["install"]).args(flags).env("KUBECONFIG", "/nonexistent")
    };
    let objects = parse_yaml(&install().run()?)?;
    let config =
        objects.iter().find(|object| object["kind"] == "ConfigMap").context("no config")?;
    assert_eq!(config["data"]["clusterDomain"], "a.example");

    for command in [install(), farside(&["completions", "zsh"]), farside(&["--help"])] {
        let (reader, writer) = std::io::pipe()?;
        drop(reader);
        let output = command.into_command().stdout(writer).stderr(Stdio::piped()).output()?;
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
    Ok(())
}

#[test]
fn the_version_and_completions_are_printed() -> Result<()> {
    assert_eq!(farside(&["--version"]).run()?, format!("farside {}\n", env!("CARGO_PKG_VERSION")));
    let complete =
        "COMP_WORDS=(farside link --in) COMP_CWORD=2; _farside farside --in link; echo $COMPREPLY";
    let script = format!("{}\n{complete}", farside(&["completions", "bash"]).run()?);
    assert_eq!(Cmd::new("bash").stdin(script).run()?, "--into\n");
    Ok(())
}

#[test]
fn a_socks_proxy_leads_to_the_cluster() -> Result<()> {
    shared(|_| {
        let proxy = TcpListener::bind("127.0.0.1:0")?;
        let mut config = kubeconfig_of(WEST)?;
        // Only the proxy knows where this name is.
        let cluster = &mut config["clusters"][0]["cluster"];
        cluster["server"] = "https://kubernetes:6443".into();
        cluster["proxy-url"] = format!("socks5://{}", proxy.local_addr()?).into();
        let server = format!("{}:6443", WEST.node_ip()?);
        thread::spawn(move || {
            for client in proxy.incoming().flatten() {
                let server = server.clone();
                thread::spawn(move || carry_by_socks(client, &server));
            }
        });
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, config.to_string())?;
        assert_eq!(printed_name(farside(&["allow"]).env("KUBECONFIG", file.path()))?, "west");
        Ok(())
    })
}

/// RFC 1928, for a client that names a host and gives no password.
fn carry_by_socks(mut client: TcpStream, server: &str) -> io::Result<u64> {
    for (fixed, after_list, reply) in [(2, 0, &[5, 0][..]), (5, 2, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])]
    {
        let mut head = vec![0; fixed];
        client.read_exact(&mut head)?;
        client.read_exact(&mut vec![0; usize::from(head[fixed - 1]) + after_list])?;
        client.write_all(reply)?;
    }
    let mut server = TcpStream::connect(server)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    io::copy(&mut server, &mut client)
}
