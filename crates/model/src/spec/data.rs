//! Where a job's data comes from, and where it goes.

use std::{fmt, str::FromStr};

use serde::{Serialize, Serializer};

use super::secret_name;
use crate::{lenient::deserialize_from_str, units::Size};

/// In a transfer's place in S3, it stands for the task's index.
pub const INDEX: &str = "{index}";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct S3Place {
    pub bucket: String,
    /// Without a slash at the start. For an input or an output, one at the end means a folder.
    pub key: String,
    /// Holds `ACCESS_KEY:SECRET_KEY`, and perhaps `:TOKEN`. Without one, the bucket must be public.
    pub secret: Option<String>,
    pub endpoint: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    S3(S3Place),
    Host(String),
    Scratch(Size),
}

/// `SOURCE:PATH[:OPTIONS]`. The source is `s3://bucket/prefix`, a path on the host, or `scratch`.
/// The options, with commas between them, are `ro`, `rw`, `secret=`, `endpoint=`, `region=` and `size=`.
#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub source: Source,
    pub target: String,
    pub writable: bool,
}

/// `s3://bucket/key:PATH[:OPTIONS]`, for an input and an output alike. The options are `secret=`, `endpoint=` and `region=`.
#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    pub place: S3Place,
    pub path: String,
}

/// With single slashes, and none at the end.
pub fn plain_path(text: &str) -> Result<String, String> {
    let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
    if !text.starts_with('/') || parts.is_empty() || parts.contains(&"..") || text.contains(char::is_control) {
        return Err("a path must begin with /, name more than the root, and have no `..`".into());
    }
    Ok(format!("/{}", parts.join("/")))
}

impl S3Place {
    fn parse(address: &str) -> Result<Self, String> {
        let (bucket, key) = address.split_once('/').unwrap_or((address, ""));
        let is_plain = bucket.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        if !is_plain || !bucket.starts_with(char::is_alphanumeric) || bucket.len() > 255 {
            return Err("write the bucket as s3://NAME, with keys in a secret and not in the address".into());
        }
        if key.contains(char::is_control) || key.split('/').any(|part| [".", ".."].contains(&part)) {
            return Err("a key cannot have `.`, `..` or control characters".into());
        }
        Ok(Self { bucket: bucket.into(), key: key.trim_start_matches('/').into(), ..Self::default() })
    }

    pub fn for_task(&self, index: u32) -> Self {
        Self { key: self.key.replace(INDEX, &index.to_string()), ..self.clone() }
    }

    pub fn is_folder(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    /// The folder that it is or lies in, and its name in there.
    pub fn split(&self) -> (Self, &str) {
        let (folder, name) = self.key.rsplit_once('/').unwrap_or(("", &self.key));
        (Self { key: folder.into(), ..self.clone() }, name)
    }

    fn options(&self) -> impl Iterator<Item = String> {
        let named = [("secret", &self.secret), ("endpoint", &self.endpoint), ("region", &self.region)];
        named.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)))
    }
}

impl fmt::Display for S3Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

/// No message quotes the text, since someone may have put keys in it.
impl FromStr for Mount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, form) = (text.trim(), "write it as SOURCE:/PATH or SOURCE:/PATH:OPTIONS");
        let s3 = text.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("s3://")).map(|_| &text[5..]);
        let (source, rest) = s3.unwrap_or(text).split_once(':').ok_or(form)?;
        let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
        let source = match s3 {
            Some(_) => Source::S3(S3Place::parse(source)?),
            None if source.eq_ignore_ascii_case("scratch") => Source::Scratch(Size(0)),
            None if source.starts_with('/') => Source::Host(plain_path(source)?),
            None => return Err("the source must be s3://BUCKET/PREFIX, a path on the host, or scratch".into()),
        };
        let mut mount = Self { writable: matches!(source, Source::Scratch(_)), source, target: plain_path(target)? };
        options.split(',').map(str::trim).filter(|option| !option.is_empty()).try_for_each(|it| mount.set(it))?;
        Ok(mount)
    }
}

impl Mount {
    fn set(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let is_region = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match (name.to_lowercase().as_str(), &mut self.source) {
            ("ro", Source::S3(_) | Source::Host(_)) => self.writable = false,
            ("rw", _) => self.writable = true,
            ("size", Source::Scratch(size)) => *size = value.parse()?,
            ("secret", Source::S3(place)) => place.secret = Some(secret_name(value).map_err(|fault| fault.message)?),
            ("endpoint", Source::S3(place)) => place.endpoint = Some(value.trim_end_matches('/').to_lowercase()),
            ("region", Source::S3(place)) if is_region => place.region = Some(value.to_lowercase()),
            (_, Source::S3(_)) => return Err("the options for S3 are ro, rw, secret=, endpoint= and region=".into()),
            (_, Source::Host(_)) => return Err("the options for a path on the host are ro and rw".into()),
            (_, Source::Scratch(_)) => return Err("the only option for scratch is size=".into()),
        }
        Ok(())
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, access) = (&self.target, if self.writable { "rw" } else { "ro" });
        match &self.source {
            Source::S3(place) => {
                write!(f, "{place}:{target}:{access}")?;
                place.options().try_for_each(|option| write!(f, ",{option}"))
            }
            Source::Host(path) => write!(f, "{path}:{target}:{access}"),
            Source::Scratch(size) => write!(f, "scratch:{target}:size={}", size.exact()),
        }
    }
}

impl FromStr for Transfer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Mount { source: Source::S3(place), target, .. }) => Ok(Self { place, path: target }),
            Err(fault) if text.trim().to_lowercase().starts_with("s3://") => Err(fault),
            _ => Err("write it as s3://BUCKET/KEY:/PATH, with the place in S3 first".into()),
        }
    }
}

impl fmt::Display for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.place.options().collect::<Vec<_>>().join(",");
        write!(f, "{}:{}{}{options}", self.place, self.path, if options.is_empty() { "" } else { ":" })
    }
}

impl Serialize for Mount {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Transfer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_from_str!(Mount, Transfer);

/// What a secret for S3 holds. There is no `Debug`, so that none is logged.
pub struct S3Keys<'a> {
    pub access_key: &'a str,
    pub secret_key: &'a str,
    pub token: Option<&'a str>,
}

impl<'a> S3Keys<'a> {
    pub fn of(secret: &'a str) -> Option<Self> {
        let mut parts = secret.trim().splitn(3, ':');
        Some(Self { access_key: parts.next()?, secret_key: parts.next()?, token: parts.next() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_stored_in_one_form_however_it_is_typed() {
        let cases = [
            (
                " S3://b/p/://data/:RW, Secret=k ,endpoint=HTTP://h:9/",
                "s3://b/p/:/data:rw,secret=k,endpoint=http://h:9",
            ),
            ("s3://b:/d", "s3://b/:/d:ro"),
            ("/nfs//lab/:/lab", "/nfs/lab:/lab:ro"),
            ("Scratch:/s:size=1.5g", "scratch:/s:size=1536MiB"),
        ];
        for (typed, stored) in cases {
            assert_eq!(typed.parse::<Mount>().map(|it| it.to_string()).as_deref(), Ok(stored));
            assert_eq!(stored.parse::<Mount>(), typed.parse());
        }
    }

    #[test]
    fn a_bad_mount_is_refused_without_being_quoted() {
        let bad =
            ["s3://k:hunter2@b/p:/d", "s3://b:/d:key=hunter2", "s3://b:/d:secret=a:hunter2", "/a/../b:/d", "/a:d"];
        for typed in bad.into_iter().chain(["s3://-o:/d", "s3://b:/", "nfs://h/x:/d", "scratch:/s:ro", "é", ""]) {
            assert!(typed.parse::<Mount>().is_err_and(|fault| !fault.contains("hunter2")), "{typed}");
        }
    }
}
