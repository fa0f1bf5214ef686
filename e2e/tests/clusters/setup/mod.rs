//! Installing, linking and removing farside, with its commands and with Helm.

mod access;
mod bad_input;
mod chart;
mod lifecycle;
mod linkerd_link;
mod managed;
mod resources;
mod shared_root;

use farside_e2e::*;

/// What a command that succeeds says on stderr. It must print no result.
fn progress(command: Cmd) -> Result<String> {
    let line = command.to_string();
    let output = command.output()?;
    ensure!(output.success() && output.stdout.is_empty(), "`{line}`: {output}");
    Ok(output.stderr)
}

/// Expects a failure with no result, whose one error line holds each of `expected`.
fn refused(command: Cmd, expected: &[&str]) -> Result<String> {
    let line = command.to_string();
    let output = command.output()?;
    let error = output.stderr.lines().last().unwrap_or_default();
    let is_clear = error.starts_with("error: ") && expected.iter().all(|part| error.contains(part));
    ensure!(
        output.code == Some(1) && output.stdout.is_empty() && is_clear,
        "`{line}` should have said {expected:?}: {output}"
    );
    Ok(output.stderr)
}

/// Runs farside on a pseudo-terminal, and types `answer`. All that it shows is in `stdout`.
fn on_terminal(args: &str, answer: &str) -> Result<Output> {
    let script = Cmd::new("script").args(["--quiet", "--return", "--command"]);
    let script = script.arg(format!("\"$FARSIDE\" {args}")).arg("/dev/null");
    let script = script.env("FARSIDE", farside_binary()).env("SHELL", "/bin/sh");
    script.env("TERM", "xterm").env("NO_COLOR", "").stdin(format!("{answer}\n")).output()
}

/// Waits until the link's Connected condition is false, for `reason`.
fn wait_disconnected(importer: Cluster, exporter: Cluster, reason: &str) -> Result<Value> {
    eventually(&format!("the link from {importer} to {exporter} says {reason}"), || {
        let link = importer.get(&format!("clusterlink/{exporter}"))?;
        let connected = condition(&link, "Connected");
        ensure!(connected["status"] == "False" && connected["reason"] == reason, "{connected}");
        Ok(connected.clone())
    })
}

/// Waits until the pod `web-0` of `exporter` answers at its mirror in `importer`.
fn wait_reachable(importer: &Space, exporter: Cluster) -> Result<()> {
    let host = format!("web-0.web-{exporter}");
    eventually_eq(&format!("{host} answers in {importer}"), "web-0", || {
        importer.who_answers(&host, 80)
    })
}

/// The names of all objects that an installation, a link or a mirror could have left.
fn remains(cluster: Cluster) -> Result<Vec<String>> {
    let kinds = "namespaces,customresourcedefinitions,clusterroles,clusterrolebindings";
    let named = cluster.kubectl(&["get", kinds, "-o", "name"]).run()?;
    let mirrors = ["get", "services,endpoints,endpointslices", "--all-namespaces", "-o", "name"];
    let mirrors =
        cluster.kubectl(&mirrors).arg("--selector=app.kubernetes.io/managed-by=farside").run()?;
    let ours = named.lines().filter(|name| name.contains("farside"));
    Ok(ours.chain(mirrors.lines()).map(str::to_owned).collect())
}
