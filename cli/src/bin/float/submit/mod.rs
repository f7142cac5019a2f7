//! Turns the flags of `float submit` into a job.

mod policies;
mod scripts;
pub mod size;
mod variables;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use afloat_cli::requests;
use afloat_model::{
    api::SecretValue,
    placement::Market,
    spec::{ImageName, JobSpec},
};
use anyhow::{Result, bail};

use crate::{
    args::{Access, OtherOptions, SubmitOptions},
    fault::{Fault, warn},
    grammar::gib,
    output::{Format, print_one},
    record, secrets, session,
};

#[derive(Default)]
struct Draft {
    spec: JobSpec,
    /// Those that the user has stored.
    known_secrets: BTreeSet<String>,
    /// Keys that came in flags, by the name that each is to have.
    new_secrets: BTreeMap<String, String>,
    warnings: Vec<String>,
}

pub async fn run(access: &Access, options: SubmitOptions, format: Option<Format>) -> Result<()> {
    let mut draft = Draft::default();
    draft.weigh_others(&options.others)?;
    // Before anything that can take long, since callers delete the script as soon as they can.
    draft.add_hooks(&options)?;
    let script = options.job.as_deref().map(scripts::Script::read).transpose()?;

    let client = session::connect(access).await?;
    let user = session::identify(&client, access).await?;
    if draft.spec.hooks.on_host && user.scope().is_some() {
        bail!(Fault::invalid(
            "--hostInit and --hostTerminate run as root on the host, which only an admin may. Put the commands in the \
             job's script, or ask an admin for `afloat pool set --prolog` or a host image that has them"
        ));
    }
    draft.known_secrets = secrets::all(&client).await?.into_iter().map(|secret| secret.name).collect();
    draft.translate(&options, &user.name)?;
    script.into_iter().for_each(|script| draft.add_script(script));
    if size::needs_offerings(&draft.spec) {
        draft.fit(&options, &size::offerings(&client).await?)?;
    }
    draft.spec.validate()?;

    for (name, value) in draft.new_secrets.into_iter().filter(|(name, _)| !draft.known_secrets.contains(name)) {
        client.set_secret(&name, &SecretValue { value }).await?;
    }
    print_one(&record::of(&requests::submit(&client, &draft.spec).await?, None), format)?;
    draft.warnings.iter().for_each(|warning| warn(warning));
    Ok(())
}

impl Draft {
    fn translate(&mut self, options: &SubmitOptions, user: &str) -> Result<()> {
        self.add_image(options)?;
        let spec = &mut self.spec;
        spec.name = options.name.clone();
        spec.market = Market::SpotFirst;
        spec.rerun = !options.disable_rerun;
        spec.as_root = options.with_root;
        spec.time_limit = options.time_limit.filter(|limit| !limit.0.is_zero());
        spec.disk = options.image_vol_size.map_or(spec.disk, |size| gib(size.into()));
        self.add_size(options)?;
        self.add_port(options)?;
        self.add_tags(&options.custom_tag)?;
        self.add_variables(&options.env, user)?;
        options.data_volume.iter().try_for_each(|text| self.add_volume(text))?;
        options.dir_map.iter().try_for_each(|text| self.add_host_folder(text))?;
        options.vm_policy.as_deref().map_or(Ok(()), |text| self.add_vm_policy(text))?;
        options.migrate_policy.as_deref().map_or(Ok(()), |text| self.add_migrate_policy(text))?;
        if options.disable_migrate {
            (self.spec.max_cpus, self.spec.max_memory) = (None, None);
            self.warn("--disableMigrate keeps the job's size. It is still checkpointed, and floats at a reclaim");
        }
        if !options.stray_words.is_empty() {
            self.warn(format!("words that belong to no flag are ignored, {} of them", options.stray_words.len()));
        }
        Ok(())
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    fn add_image(&mut self, options: &SubmitOptions) -> Result<()> {
        let Some(image) = options.image.as_deref().map(str::trim) else { return Ok(()) };
        let name = ImageName::of(image);
        self.spec.image = Some(match options.tag.as_deref() {
            Some(tag) if image.ends_with(name.version) && name.version != format!(":{tag}") => {
                bail!(Fault::invalid("--image has a tag or a digest, and --tag names another"))
            }
            Some(tag) => format!("{}:{tag}", name.repository),
            None => image.into(),
        });
        self.spec.image_secret =
            self.known_secrets.get(&format!("float-registry-{}", name.registry.replace(':', "-"))).cloned();
        Ok(())
    }

    fn add_tags(&mut self, tags: &[String]) -> Result<()> {
        let form = || Fault::invalid("--customTag takes KEY:VALUE, with no = in the key");
        let pair =
            |tag| str::split_once(tag, ':').filter(|(key, _)| !key.is_empty() && !key.contains('=')).ok_or_else(form);
        let tags = tags.iter().map(|tag| pair(tag.trim())).collect::<Result<BTreeMap<_, _>, _>>()?;
        self.spec.tags = tags.into_iter().map(|(key, value)| format!("{key}={value}")).collect();
        Ok(())
    }

    fn add_port(&mut self, options: &SubmitOptions) -> Result<()> {
        let form = || Fault::invalid("--publish takes PORT or OUTER:PORT");
        let parse = |text: &String| {
            let (outer, inner) = text.split_once(':').unwrap_or((text, text));
            outer.trim().parse::<u16>().ok().zip(inner.trim().parse::<u16>().ok()).ok_or_else(form)
        };
        let ports = options.publish.iter().map(parse).collect::<Result<BTreeSet<_>, _>>()?;
        if ports.len() > 1 {
            bail!(Fault::invalid(
                "--publish is supported once, since a job has one address. `afloat exec` opens a shell"
            ));
        }
        self.spec.publish = match (ports.first(), options.target_port) {
            (Some((outer, inner)), Some(target)) if ![outer, inner].contains(&&target) => {
                bail!(Fault::invalid("--targetPort must be the port of --publish"))
            }
            (port, target) => port.map(|(_, inner)| *inner).or(target),
        };
        if self.spec.publish.is_some() {
            self.warn("--publish serves HTTP alone, and needs a sign-in, which `afloat open ID` gives");
        }
        Ok(())
    }

    fn weigh_others(&mut self, others: &OtherOptions) -> Result<()> {
        let has_text = |texts: &[String]| texts.iter().any(|text| !text.trim().is_empty());
        let refused = [
            ("--storage", others.storage.is_some(), "Name the bucket or the folder in --dataVolume"),
            ("--template", others.template.is_some(), "Give its flags, or use `afloat submit -f job.yaml`"),
            ("--subnet", others.subnet.is_some(), "opcenter's configuration has the subnets, and --zone chooses one"),
            (
                "--extraContainerOpts",
                has_text(&others.extra_container_opts),
                "No job is privileged, so Fusion cannot run. Mount buckets with --dataVolume",
            ),
            (
                "--extraOptions",
                has_text(&others.extra_options),
                "Use --env, --dirMap and --withRoot, or the job's script",
            ),
        ];
        if let Some((flag, _, advice)) = refused.into_iter().find(|(_, is_given, _)| *is_given) {
            bail!(Fault::invalid(format!("{flag} is not supported. {advice}")));
        }
        let is_full = others.dump_mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case("full"));
        let idle = [
            ("--rootVolSize", others.root_vol_size.is_some(), "a host's disk is sized for its job"),
            ("--dumpMode", is_full, "every checkpoint is whole, and writes only what has changed"),
            ("--snapLocation", others.snap_location.is_some(), "checkpoints go to opcenter's own store"),
            ("--gateway", others.gateway.is_some(), "opcenter itself serves a published port"),
            ("--securityGroup", others.security_group.is_some(), "hosts have the groups of opcenter's configuration"),
        ];
        for (flag, _, why) in idle.into_iter().filter(|(_, is_given, _)| *is_given) {
            self.warn(format!("{flag} has no effect, since {why}"));
        }
        Ok(())
    }
}
