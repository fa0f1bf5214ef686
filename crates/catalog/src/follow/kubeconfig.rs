//! A kubeconfig from a Secret is untrusted: it may name a server and hold credentials, no more.

use std::time::Duration;

use base64::Engine;
use farside_model::{Problem, Reason};
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;

const MAX_BYTES: usize = 1 << 20;

/// A client for the kubeconfig's current context. No error quotes the kubeconfig.
/// Call it inside a tokio runtime.
pub fn client_from_secret(kubeconfig: &[u8]) -> Result<kube::Client, Problem> {
    let client = kube::Client::try_from(config(kubeconfig)?);
    client.map_err(|_| invalid("has a certificate, key or token that cannot be used"))
}

fn config(bytes: &[u8]) -> Result<kube::Config, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(invalid("is larger than 1 MiB"));
    }
    let text = decode(bytes).ok_or_else(|| invalid("is not UTF-8 or UTF-16 text"))?;
    let file = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
        .map_err(|_| invalid("is not a kubeconfig in YAML or JSON"))?;
    let (cluster, user) = current(file)?;
    if let Some(field) = unsafe_field(&cluster, &user) {
        return Err(not_allowed(&format!("sets {field}")));
    }
    let server = cluster.server.as_deref().ok_or_else(|| invalid("names no server"))?;
    let server: http::Uri = server.trim().parse().map_err(|_| invalid("has an invalid server"))?;
    if server.scheme_str() != Some("https") {
        return Err(not_allowed("has a server that is not https://"));
    }
    let mut config = kube::Config::new(server);
    config.root_cert = Some(roots(&cluster)?);
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = AuthInfo {
        token: user.token,
        client_certificate_data: user.client_certificate_data,
        client_key_data: user.client_key_data,
        ..AuthInfo::default()
    };
    if config.auth_info.token.is_none() && config.auth_info.client_certificate_data.is_none() {
        return Err(invalid("holds neither a token nor a client certificate"));
    }
    config.connect_timeout = Some(Duration::from_secs(5));
    config.default_retry = false;
    Ok(config)
}

/// PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit)).map(Result::ok).collect()
}

fn current(file: Kubeconfig) -> Result<(Cluster, AuthInfo), Problem> {
    let named = match (file.current_context.filter(|name| !name.is_empty()), &file.contexts[..]) {
        (Some(name), contexts) => contexts.iter().find(|context| context.name == name),
        (None, [only]) => Some(only),
        (None, _) => None,
    };
    let context = named.and_then(|named| named.context.as_ref());
    let context =
        context.ok_or_else(|| invalid("has no context by the name in current-context"))?;
    let cluster = file.clusters.into_iter().find(|cluster| cluster.name == context.cluster);
    let user = file.auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());
    Ok((
        cluster.and_then(|c| c.cluster).ok_or_else(|| invalid("lacks its context's cluster"))?,
        user.and_then(|u| u.auth_info).ok_or_else(|| invalid("lacks its context's user"))?,
    ))
}

/// These would run programs or read files in our pod, or send the credentials somewhere else.
fn unsafe_field(cluster: &Cluster, user: &AuthInfo) -> Option<&'static str> {
    let given = |value: &Option<String>| value.as_ref().is_some_and(|value| !value.is_empty());
    let fields = [
        ("exec", user.exec.is_some()),
        ("auth-provider", user.auth_provider.is_some()),
        ("tokenFile", given(&user.token_file)),
        ("client-certificate", given(&user.client_certificate)),
        ("client-key", given(&user.client_key)),
        ("certificate-authority", given(&cluster.certificate_authority)),
        ("proxy-url", given(&cluster.proxy_url)),
        ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify == Some(true)),
        ("as", given(&user.impersonate)),
        ("as-uid", given(&user.impersonate_uid)),
        ("as-groups", user.impersonate_groups.as_ref().is_some_and(|all| !all.is_empty())),
        ("as-user-extra", user.impersonate_user_extra.as_ref().is_some_and(|all| !all.is_empty())),
    ];
    fields.into_iter().find(|(_, set)| *set).map(|(field, _)| field)
}

/// Without these, kube would trust the system's roots.
fn roots(cluster: &Cluster) -> Result<Vec<Vec<u8>>, Problem> {
    let data = cluster.certificate_authority_data.as_deref().filter(|data| !data.is_empty());
    let data = data.ok_or_else(|| not_allowed("has no certificate-authority-data"))?;
    let read = || {
        let packed: String = data.split_whitespace().collect();
        let pem = base64::engine::general_purpose::STANDARD.decode(packed).ok()?;
        let roots = CertificateDer::pem_slice_iter(&pem).map(|root| Some(root.ok()?.to_vec()));
        roots.collect::<Option<Vec<_>>>().filter(|roots| !roots.is_empty())
    };
    read().ok_or_else(|| invalid("has certificate-authority-data that is not PEM in base64"))
}

fn invalid(fault: &str) -> Problem {
    Problem::of(Reason::InvalidKubeconfig, format!("the link's kubeconfig {fault}"))
}

fn not_allowed(fault: &str) -> Problem {
    let message = format!("the link's kubeconfig {fault}, which is not allowed in a Secret");
    Problem::of(Reason::UnsafeKubeconfig, message)
}

#[cfg(test)]
mod tests {
    use farside_tunnel::certs::Issuer;

    use super::*;

    const TOKEN: &str = "very-secret-token";

    fn kubeconfig(cluster_extra: &str, user_extra: &str) -> String {
        let roots = Issuer::generate("west").unwrap().roots().to_pem();
        let roots = base64::engine::general_purpose::STANDARD.encode(roots);
        format!(
            "current-context: west
contexts:
- name: west
  context: {{cluster: west, user: reader}}
clusters:
- name: west
  cluster:
    server: https://127.0.0.1:6443
    certificate-authority-data: {roots}
    {cluster_extra}
users:
- name: reader
  user:
    token: {TOKEN}
    {user_extra}
"
        )
    }

    fn refusal(text: &str) -> Problem {
        let problem = config(text.as_bytes()).unwrap_err();
        assert!(!problem.to_string().contains(TOKEN), "{problem}");
        problem
    }

    #[tokio::test]
    async fn a_plain_kubeconfig_is_read_however_it_was_saved() {
        let text = kubeconfig("insecure-skip-tls-verify: false", "");
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes();
        let one_context = text.replace("current-context: west\n", "").into_bytes();
        for bytes in [text.into_bytes(), utf16, windows, one_context] {
            let read = config(&bytes).unwrap();
            assert_eq!(read.cluster_url, "https://127.0.0.1:6443/");
            assert!(read.auth_info.token.is_some() && read.root_cert.is_some());
            assert!(client_from_secret(&bytes).is_ok());
        }
    }

    #[test]
    fn whatever_runs_programs_reads_files_or_redirects_is_refused_by_name() {
        let of_cluster =
            ["certificate-authority: /x", "proxy-url: http://x", "insecure-skip-tls-verify: true"];
        let of_user = [
            "exec: {command: x}",
            "auth-provider: {name: gcp}",
            "tokenFile: /x",
            "client-certificate: /x",
            "client-key: /x",
            "as: admin",
            "as-uid: x",
            "as-groups: [x]",
            "as-user-extra: {x: [z]}",
        ];
        let cases = of_cluster.map(|line| (line, "")).into_iter().chain(of_user.map(|l| ("", l)));
        for (cluster, user) in cases {
            let problem = refusal(&kubeconfig(cluster, user));
            let field = format!("{cluster}{user}").split(':').next().unwrap().to_owned();
            assert_eq!(problem.reason, "UnsafeKubeconfig");
            assert!(problem.message.contains(&format!("sets {field},")), "{problem}");
        }
        let plain = kubeconfig("", "");
        for (from, to) in [("https:", "http:"), ("certificate-authority-data", "note")] {
            assert_eq!(refusal(&plain.replace(from, to)).reason, "UnsafeKubeconfig");
        }
    }

    #[test]
    fn a_damaged_kubeconfig_is_never_quoted() {
        let plain = kubeconfig("", "");
        for damaged in [
            plain.replace("token: ", "token: [\""),
            plain.replace("user: reader", "user: nobody"),
            plain.replace("current-context: west", &format!("current-context: {TOKEN}")),
            plain.replace("-data: ", "-data: x"),
            TOKEN.to_owned(),
        ] {
            assert_eq!(refusal(&damaged).reason, "InvalidKubeconfig");
        }
    }
}
