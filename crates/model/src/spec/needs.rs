//! Checks what a job needs from outside: its image, data, secrets and market.

use std::{collections::BTreeSet, path::Path};

use super::{Invalid, JobSpec, S3Place, Source, data::plain_path, invalid, within};
use crate::{
    host_view::is_in_system_folder,
    placement::Market,
    units::{Size, Span, TIB},
};

const MOST_PLACES: usize = 32;
/// The sandbox's own.
pub(super) const RESERVED: [&str; 4] = ["/proc", "/sys", "/dev", "/.afloat"];

pub fn secret_name(typed: &str) -> Result<String, Invalid> {
    let name = typed.trim();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let fits = is_plain && name.len() <= 200 && name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
    fits.then(|| name.into())
        .ok_or_else(|| invalid("secrets", "a secret's name has 1 to 200 letters, digits, _, - and ."))
}

/// An image's name, taken apart by Docker's rules.
#[derive(Debug, PartialEq)]
pub struct ImageName<'a> {
    pub registry: &'a str,
    /// With the registry, if the name has one.
    pub repository: &'a str,
    /// `:tag` or `@digest`.
    pub version: &'a str,
}

impl<'a> ImageName<'a> {
    pub fn of(name: &'a str) -> Self {
        let name = name.trim().trim_start_matches("docker://");
        let (tagged, digest) = name.split_at(name.find('@').unwrap_or(name.len()));
        let colon = tagged.rfind(':').filter(|colon| !tagged[*colon..].contains('/'));
        let (repository, tag) = tagged.split_at(colon.unwrap_or(tagged.len()));
        let first = repository.split_once('/').map(|(first, _)| first);
        let registry = first.filter(|first| first.contains(['.', ':']) || *first == "localhost").unwrap_or("docker.io");
        Self { registry, repository, version: [digest, tag].into_iter().find(|it| !it.is_empty()).unwrap_or(":latest") }
    }
}

impl JobSpec {
    /// Each with the field that names it, and whether the job writes there.
    pub fn s3_places(&self) -> impl Iterator<Item = (&'static str, &S3Place, bool)> {
        let mounts = self.mounts.iter().filter_map(|mount| match &mount.source {
            Source::S3(place) => Some(("mounts", place, mount.writable)),
            _ => None,
        });
        let inputs = self.inputs.iter().map(|input| ("inputs", &input.place, false));
        mounts.chain(inputs).chain(self.outputs.iter().map(|output| ("outputs", &output.place, true)))
    }

    pub fn secret_names(&self) -> BTreeSet<&str> {
        let for_s3 = self.s3_places().filter_map(|(_, place, _)| place.secret.as_ref());
        self.secrets.values().chain(&self.image_secret).chain(for_s3).map(String::as_str).collect()
    }

    /// With its scratch space.
    pub fn whole_disk(&self) -> Size {
        let scratch = self.mounts.iter().map(|mount| if let Source::Scratch(size) = mount.source { size.0 } else { 0 });
        Size(self.disk.0 + scratch.sum::<u64>())
    }

    /// As large as it can grow.
    pub fn at_most(&self) -> Self {
        Self {
            cpus: self.max_cpus.unwrap_or(self.cpus),
            memory: self.max_memory.unwrap_or(self.memory),
            ..self.clone()
        }
    }

    /// What fetching its image and moving its data can add to one step of an attempt.
    pub fn transfer_allowance(&self) -> Span {
        Span::seconds(if self.image.is_some() || !self.inputs.is_empty() { 3600 } else { 0 })
    }

    pub(super) fn validate_needs(&self) -> Result<(), Invalid> {
        self.secret_names().into_iter().try_for_each(|name| secret_name(name).map(drop))?;
        self.validate_image()?;
        self.validate_data()?;
        self.validate_market()?;
        self.max_cpus.map_or(Ok(()), |most| within("max_cpus", most, self.cpus, 1024.0))?;
        self.max_memory.map_or(Ok(()), |most| within("max_memory", most, self.memory, Size(32 * TIB)))?;
        within("shrink_after", self.shrink_after, Span::seconds(1), Span::seconds(30 * 86_400))?;
        self.publish.map_or(Ok(()), |port| within("publish", port, 1, u16::MAX))?;
        match self.idle_suspend {
            Some(_) if self.publish.is_none() => {
                Err(invalid("idle_suspend", "needs `publish`, or nothing wakes the job"))
            }
            Some(idle) => within("idle_suspend", idle, Span::seconds(1), Span::seconds(30 * 86_400)),
            None => Ok(()),
        }
    }

    fn validate_image(&self) -> Result<(), Invalid> {
        let Some(image) = &self.image else {
            let is_used = self.image_secret.is_some() || self.image_digest.is_some() || self.entrypoint.is_some();
            return if is_used { Err(invalid("image", "is missing, and other settings are for one")) } else { Ok(()) };
        };
        let ImageName { repository, version, .. } = ImageName::of(image);
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:".contains(c));
        let is_digest = |text: &str| {
            text.strip_prefix("sha256:")
                .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|it| it.is_ascii_hexdigit()))
        };
        let is_version = version.strip_prefix('@').map_or_else(|| is_plain(version), is_digest);
        if !is_plain(repository) || !repository.starts_with(char::is_alphanumeric) || !is_version || image.len() > 500 {
            return Err(invalid(
                "image",
                "write it as [REGISTRY/]NAME[:TAG] or NAME@sha256:…, with any password in a secret",
            ));
        }
        match self.image_digest.as_deref().is_none_or(is_digest) {
            true => Ok(()),
            false => Err(invalid("image_digest", "write it as sha256: and 64 hexadecimal digits")),
        }
    }

    fn validate_data(&self) -> Result<(), Invalid> {
        if self.mounts.len() + self.inputs.len() + self.outputs.len() > MOST_PLACES {
            return Err(invalid("mounts", format!("a job takes at most {MOST_PLACES} mounts, inputs and outputs")));
        }
        within("mounts", self.whole_disk(), Size(0), Size(8 * TIB))?;
        let is_array = self.task_count() > Some(1) || self.commands.len() > 1;
        if let Some(output) =
            self.outputs.iter().find(|it| is_array && !it.place.is_folder() && !it.place.key.contains(super::INDEX))
        {
            return Err(invalid(
                "outputs",
                format!("every task would write {}; put {} in it", output.place, super::INDEX),
            ));
        }
        let is_within = |inner: &str, outer: &str| Path::new(inner).starts_with(outer);
        let mounts = self.mounts.iter().map(|mount| ("mounts", &mount.target));
        let inputs = self.inputs.iter().map(|input| ("inputs", &input.path));
        let outputs = self.outputs.iter().map(|output| ("outputs", &output.path));
        for (place, (field, path)) in mounts.chain(inputs).chain(outputs).enumerate() {
            plain_path(path).map_err(|fault| invalid(field, fault))?;
            let is_system = self.image.is_none() && is_in_system_folder(Path::new(path));
            if is_system
                || RESERVED.iter().any(|own| is_within(path, own))
                || (field == "mounts" && path == super::WORK_DIR)
            {
                return Err(invalid(field, format!("{path} is one of the sandbox's own places; choose another")));
            }
            let overlaps = |target: &&String| is_within(path, target) || is_within(target, path);
            if let Some(target) = self.mounts.iter().take(place).map(|mount| &mount.target).find(overlaps) {
                return Err(invalid(field, format!("{path} overlaps the mount at {target}")));
            }
        }
        Ok(())
    }

    fn validate_market(&self) -> Result<(), Invalid> {
        self.max_price.map_or(Ok(()), |usd| within("max_price", usd, 0.0001, 1e6))?;
        self.budget.map_or(Ok(()), validate_budget)?;
        for (field, span) in [("time_limit", self.time_limit), ("estimate", self.estimate)] {
            span.map_or(Ok(()), |span| within(field, span, Span::seconds(1), Span::seconds(366 * 86_400)))?;
        }
        let has_own_market = self.deadline.is_some() || self.max_price.is_some() || self.market == Market::SpotFirst;
        let fault = match self.deadline {
            _ if self.pool.is_some() && has_own_market => {
                ("pool", "has its own market, so give no deadline, price or spot-first")
            }
            Some(_) if self.estimate.is_none() => ("deadline", "needs an estimate of the running time too"),
            Some(_) if self.checkpoint_every.0.is_none() => ("deadline", "cannot be kept without periodic checkpoints"),
            _ => return Ok(()),
        };
        Err(invalid(fault.0, fault.1))
    }
}

pub fn validate_budget(usd: f64) -> Result<(), Invalid> {
    within("budget", usd, 0.000_001, 1e9)
}

#[cfg(test)]
mod tests {
    use super::ImageName;

    #[test]
    fn names_of_images_follow_dockers_rules() {
        let cases = [
            ("ubuntu", ["docker.io", "ubuntu", ":latest"]),
            ("lab/tool:1.2", ["docker.io", "lab/tool", ":1.2"]),
            ("docker://quay.io/a/b:1@sha256:ff", ["quay.io", "quay.io/a/b", "@sha256:ff"]),
            ("127.0.0.1:5000/a", ["127.0.0.1:5000", "127.0.0.1:5000/a", ":latest"]),
        ];
        for (name, [registry, repository, version]) in cases {
            assert_eq!(ImageName::of(name), ImageName { registry, repository, version });
        }
    }
}
