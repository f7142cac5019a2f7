//! `--dataVolume` and `--dirMap`. No message quotes a value, since it may hold keys.

use afloat_model::spec::{Mount, S3Place, Source, plain_path};
use anyhow::{Result, bail};
use sha2::{Digest, Sha256};

use super::Draft;
use crate::{
    fault::Fault,
    grammar::{gib, settings},
};

const FLAG: &str = "--dataVolume";
/// It stands in for the role that MMCloud's hosts have.
const USUAL_KEYS: &str = "float-s3";

fn refusal(why: impl std::fmt::Display) -> anyhow::Error {
    Fault::invalid(format!("{FLAG}: {why}")).into()
}

/// `[options]source:mountpoint`. The options can hold colons and the source too, so the split is at the last.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    let (options, rest) = text.trim().strip_prefix('[').map_or(Some(("", text.trim())), |rest| rest.split_once(']'))?;
    rest.rsplit_once(':').map(|(source, target)| (options, source, target))
}

/// AWS's own endpoints only tell the region.
fn set_endpoint(place: &mut S3Place, endpoint: &str) {
    let endpoint = endpoint.trim_end_matches('/').to_lowercase();
    let host = endpoint.strip_prefix("https://").unwrap_or(&endpoint);
    match host.strip_prefix("s3").and_then(|rest| rest.strip_suffix(".amazonaws.com")) {
        Some(middle) => place.region = middle.rsplit('.').next().map(|it| it.trim_start_matches('-').to_owned()),
        None if endpoint.contains("://") => place.endpoint = Some(endpoint.clone()),
        None => place.endpoint = Some(format!("https://{endpoint}")),
    }
    place.region.take_if(|region| region.is_empty());
}

impl Draft {
    pub(super) fn add_volume(&mut self, text: &str) -> Result<()> {
        let (options, source, target) = split(text).ok_or_else(|| refusal("write it as [OPTIONS]SOURCE:/PATH"))?;
        let scheme = source.split_once("://").map(|(scheme, _)| scheme.to_lowercase());
        let host_path = "An admin can mount it on the hosts and list it in data.writable_paths. Then use --dirMap";
        let mount = match scheme.as_deref() {
            None if source.is_empty() => scratch(options, target)?,
            Some("s3") => self.bucket(options, source, target)?,
            Some("nfs") => return Err(refusal(format!("nfs:// is not supported. {host_path}"))),
            Some("jfs") => return Err(refusal(format!("jfs:// is not supported. {host_path}, or use s3://"))),
            _ => {
                return Err(refusal("the source must be s3://, or left out for a new volume. A folder needs --dirMap"));
            }
        };
        // Nextflow names a bucket once for each use.
        if !self.spec.mounts.contains(&mount) {
            self.spec.mounts.push(mount);
        }
        Ok(())
    }

    pub(super) fn add_host_folder(&mut self, text: &str) -> Result<()> {
        let paths = text.trim().split_once(':').filter(|(_, target)| !target.contains(':'));
        let paths = paths.and_then(|(source, target)| plain_path(source).ok().zip(plain_path(target).ok()));
        let Some((source, target)) = paths else { bail!(Fault::invalid("--dirMap takes /HOST/PATH:/PATH")) };
        self.spec.mounts.push(Mount { source: Source::Host(source), target, writable: true });
        Ok(())
    }

    fn bucket(&mut self, options: &str, source: &str, target: &str) -> Result<Mount> {
        if source[5..].contains(':') {
            return Err(refusal("write the bucket as s3://NAME/PREFIX, with any keys in the brackets before it"));
        }
        let mut mount: Mount = format!("{source}:{target}").parse().map_err(refusal)?;
        let Source::S3(place) = &mut mount.source else { return Ok(mount) };
        place.key = place.key.trim_end_matches('/').into();
        let mut keys = [""; 3];
        for setting in settings(FLAG, options) {
            match (setting.key.as_str(), setting.value.to_lowercase().as_str()) {
                ("mode", mode @ ("r" | "ro" | "rw")) => mount.writable = mode == "rw",
                ("mode", _) => return Err(refusal("mode must be r or rw")),
                ("endpoint", endpoint) => set_endpoint(place, endpoint),
                ("accesskey", _) => keys[0] = setting.value,
                ("secret", _) => keys[1] = setting.value,
                ("token", _) => keys[2] = setting.value,
                _ => return Err(setting.unknown("mode, endpoint, accesskey, secret and token")),
            }
        }
        place.secret = self.secret_for(keys)?;
        Ok(mount)
    }

    pub(super) fn usual_keys(&self) -> Option<String> {
        self.known_secrets.get(USUAL_KEYS).cloned()
    }

    /// Named by its content, so that the thousands of tasks of a workflow share one.
    fn secret_for(&mut self, keys: [&str; 3]) -> Result<Option<String>> {
        let value = keys.join(":").trim_end_matches(':').to_owned();
        match keys {
            ["", "", ""] => Ok(self.usual_keys()),
            ["", ..] | [_, "", _] => Err(refusal("accesskey and secret go together")),
            _ if value.contains("{secret:") => Err(refusal(format!(
                "{{secret:NAME}} is not supported here. Store ACCESS_KEY:SECRET_KEY as the secret {USUAL_KEYS}, and give no keys"
            ))),
            _ => {
                let name = format!("{USUAL_KEYS}-{}", hex::encode(&Sha256::digest(&value)[..8]));
                self.new_secrets.insert(name.clone(), value);
                Ok(Some(name))
            }
        }
    }
}

fn scratch(options: &str, target: &str) -> Result<Mount> {
    let mut size = None;
    for setting in settings(FLAG, options) {
        match setting.key.as_str() {
            "size" => size = Some(setting.parse::<u32>("a whole number of GB")?),
            _ => return Err(setting.unknown("only size for a new volume")),
        }
    }
    let size = size.ok_or_else(|| refusal("a new volume needs a size, as in [size=60]:/data"))?;
    Ok(Mount {
        source: Source::Scratch(gib(size.into())),
        target: plain_path(target).map_err(refusal)?,
        writable: true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_becomes_its_mount() {
        let cases = [
            ("[size=60]:/data", "scratch:/data:size=60GiB"),
            ("[mode=r,endpoint=s3.us-east-1.amazonaws.com]s3://b/p/:/in/", "s3://b/p:/in:ro,region=us-east-1"),
            ("[Mode=RW,endpoint=https://s3-eu-west-1.amazonaws.com/]S3://b:/b", "s3://b/:/b:rw,region=eu-west-1"),
            ("[endpoint=s3.amazonaws.com]s3://b:/b", "s3://b/:/b:ro"),
            ("[endpoint=minio.lab:9000]s3://b:/b", "s3://b/:/b:ro,endpoint=https://minio.lab:9000"),
            ("s3://b/p:/in", "s3://b/p:/in:ro"),
        ];
        for (typed, mount) in cases {
            let mut draft = Draft::default();
            [typed, typed].into_iter().try_for_each(|text| draft.add_volume(text)).unwrap();
            assert_eq!(draft.spec.mounts.iter().map(Mount::to_string).collect::<Vec<_>>(), [mount]);
        }
    }

    #[test]
    fn keys_go_into_a_secret_and_nowhere_else() {
        let mut draft = Draft::default();
        draft.add_volume("[mode=rw,accessKey=AKIA,secret=hunter2/+=,token=T==]s3://b:/b").unwrap();
        let (name, value) = draft.new_secrets.pop_first().unwrap();
        assert_eq!(value, "AKIA:hunter2/+=:T==");
        assert_eq!(draft.spec.mounts[0].to_string(), format!("s3://b/:/b:rw,secret={name}"));
    }

    #[test]
    fn a_refusal_names_the_cause_and_no_key() {
        let cases = [
            ("nfs://server/export:/path", "nfs://"),
            (r#"[opts=" --cache-dir /x "]jfs://10.0.0.1:6868/1:/path"#, "jfs://"),
            ("[secret=hunter2]s3://b:/b", "go together"),
            ("[accesskey=K,secret=a,hunter2]s3://b:/b", "one of its options"),
            ("[accesskey=K,secret=hunter2s3://b:/b", "write it as"),
            ("s3://K:hunter2@b:/b", "in the brackets"),
            ("[accesskey={secret:A},secret=hunter2]s3://b:/b", "float-s3"),
            ("[throughput=9]:/data", "throughput"),
            (":/data", "needs a size"),
            ("vol-0123:/data", "must be s3://"),
        ];
        for (typed, cause) in cases {
            let said = Draft::default().add_volume(typed).unwrap_err().to_string();
            assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
        }
    }
}
