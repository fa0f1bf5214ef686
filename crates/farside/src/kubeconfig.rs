//! Finds and merges kubeconfig files by kubectl's rules.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// The name of the chosen context, and how to reach its cluster.
pub async fn resolve(
    file: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<(String, kube::Config)> {
    let merged = match file {
        Some(file) => read(file)?,
        None => merge(&default_files())?,
    };
    if merged.contexts.is_empty() && file.is_none() && context.is_none() {
        let in_pod = kube::Config::incluster().ok().map(|config| ("in-cluster".into(), config));
        return in_pod.context("found no kubeconfig: pass --kubeconfig or set KUBECONFIG");
    }
    let name = choose(&merged, context)?;
    let options = KubeConfigOptions { context: Some(name.clone()), ..Default::default() };
    let config = kube::Config::from_custom_kubeconfig(merged, &options)
        .await
        .with_context(|| format!("the kubeconfig's context {name:?} cannot be used"))?;
    Ok((name, config))
}

fn default_files() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

/// The first file to set a thing wins, and one that does not exist is skipped.
fn merge(files: &[PathBuf]) -> anyhow::Result<Kubeconfig> {
    files.iter().filter(|file| file.exists()).try_fold(Kubeconfig::default(), |merged, file| {
        merged.merge(read(file)?).with_context(|| format!("{} is no kubeconfig", file.display()))
    })
}

fn read(file: &Path) -> anyhow::Result<Kubeconfig> {
    let shown = file.display();
    let mut config = Kubeconfig::read_from(file).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => {
            anyhow!("cannot read the kubeconfig {shown}: {cause}")
        }
        // The parser's own message quotes the file, tokens and all.
        KubeconfigError::Parse(cause) => {
            let line = cause.location().map(|at| format!(" at line {}", at.line()));
            anyhow!("the kubeconfig {shown} is malformed{}", line.unwrap_or_default())
        }
        other => anyhow!("cannot read the kubeconfig {shown}: {other}"),
    })?;
    // kubectl writes "" for none, which must not hide a later file's choice.
    config.current_context.take_if(|name| name.is_empty());
    Ok(config)
}

fn choose(config: &Kubeconfig, asked: Option<&str>) -> anyhow::Result<String> {
    let known: Vec<&str> = config.contexts.iter().map(|context| context.name.as_str()).collect();
    let offer = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    match asked.or(config.current_context.as_deref()) {
        Some(name) if known.contains(&name) => Ok(name.to_owned()),
        Some(name) => bail!("the kubeconfig has no context {name:?}; it has {offer}"),
        None => bail!("the kubeconfig has no current context: pass --context (it has {offer})"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_skips_missing_files_and_takes_the_first_current_context() {
        let dir = tempfile::tempdir().unwrap();
        let file = |name: &str, current: &str| {
            let path = dir.path().join(name);
            let contexts = format!("[{{name: {name}, context: {{cluster: c}}}}]");
            std::fs::write(&path, format!("current-context: '{current}'\ncontexts: {contexts}"))
                .unwrap();
            path
        };
        let files = [dir.path().join("missing"), file("a", ""), file("b", "b"), file("c", "c")];
        let merged = merge(&files).unwrap();
        assert_eq!(choose(&merged, None).unwrap(), "b");
        assert_eq!(choose(&merged, Some("a")).unwrap(), "a");
        assert_eq!(
            choose(&merged, Some("d")).unwrap_err().to_string(),
            "the kubeconfig has no context \"d\"; it has a, b, c"
        );
    }

    #[test]
    fn a_malformed_file_is_never_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "users:\n- name: me\n  user: {token: hunter2]\n").unwrap();
        let error = format!("{:#}", read(file.path()).unwrap_err());
        assert!(error.contains("line 3") && !error.contains("hunter2"), "{error}");
    }
}
