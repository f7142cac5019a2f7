//! Asks an image's registry for it.

use std::net::IpAddr;

use afloat_linux::registry::Registry;
use afloat_model::{
    placement::Architecture,
    spec::{ImageName, JobSpec},
};
use serde_json::Value;
use tokio::time::timeout;

use super::{PATIENCE, Secrets};
use crate::app::App;

/// Such addresses are the machine's own, and the cloud's metadata service.
fn is_off_limits(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_link_local() || address.is_unspecified(),
        IpAddr::V6(address) => {
            address.is_loopback()
                || address.is_unicast_link_local()
                || address.is_unspecified()
                || address.segments()[..2] == [0xfd00, 0xec2]
        }
    }
}

/// Returns the digest, or what completes "IMAGE …". Even a pinned one is asked for, so a host's cache serves only those who may pull it.
pub async fn pin(app: &App, spec: &JobSpec, image: &str, secrets: &Secrets) -> std::result::Result<String, String> {
    let name = ImageName::of(image);
    let is_insecure = app.config.data.insecure_registries.iter().any(|listed| listed == name.registry);
    let host = name.registry.split(':').next().unwrap_or_default();
    if !is_insecure
        && tokio::net::lookup_host((host, 0)).await.is_ok_and(|mut found| found.any(|it| is_off_limits(it.ip())))
    {
        return Err(format!("is at a local address; an admin can add {} to data.insecure_registries", name.registry));
    }
    let architecture = spec.architecture.or(app.catalog().default_architecture()).unwrap_or(Architecture::X86_64);
    let login = spec.image_secret.as_ref().map(|secret| secrets[secret].as_str());
    let registry = Registry::new(name.registry, login, is_insecure, architecture.oci_name())
        .map_err(|error| format!("cannot be tried: {error}"))?;
    let ask = async |options: &[&str], version: &str| -> std::result::Result<Value, String> {
        let command = registry.inspect(options, &format!("{}{version}", name.repository));
        let mut command = tokio::process::Command::from(command.map_err(|error| format!("cannot be tried: {error}"))?);
        let output = timeout(PATIENCE, command.kill_on_drop(true).output())
            .await
            .map_err(|_| "has a registry that does not answer")?;
        let output = output.map_err(|error| format!("cannot be tried: {error}"))?;
        let cause = || format!("cannot be pulled: {}", Registry::cause(&String::from_utf8_lossy(&output.stderr)));
        serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success()).ok_or_else(cause)
    };
    let pinned = spec.image_digest.as_ref().map(|digest| format!("@{digest}"));
    let found = ask(&["--no-tags"], pinned.as_deref().unwrap_or(name.version)).await?;
    let digest = found["Digest"].as_str().unwrap_or_default().to_owned();
    if found["Architecture"] != architecture.oci_name() || found["Os"] != "linux" {
        return Err(format!("is for {} on {}, and the job for {architecture}", found["Os"], found["Architecture"]));
    }
    // The lines of an array that is run again are no longer in its spec.
    let has_lines = !spec.commands.is_empty() || (spec.array.is_some() && spec.image_digest.is_some());
    if spec.command.is_empty() && !has_lines && spec.entrypoint.as_ref().is_none_or(String::is_empty) {
        let config = &ask(&["--config"], &format!("@{digest}")).await?["config"];
        if spec.entrypoint.is_some() || ["Entrypoint", "Cmd"].iter().all(|key| config[key].get(0).is_none()) {
            return Err("has no command to run by itself; give one".into());
        }
    }
    Ok(digest)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_machines_own_and_link_local_addresses_are_off_limits() {
        let off = ["127.0.0.2", "169.254.1.1", "0.0.0.0", "::1", "fe80::1", "::ffff:169.254.1.1", "fd00:ec2::1"];
        let verdict = |address: &str| address.parse().is_ok_and(super::is_off_limits);
        assert_eq!((off.map(verdict), ["10.0.0.5", "2001:db8::1"].map(verdict)), ([true; 7], [false; 2]));
    }
}
