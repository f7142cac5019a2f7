//! Tries a job's secrets, image and data before anything is rented for it.

mod image;

use std::{collections::BTreeMap, path::Path, time::Duration};

use afloat_model::{
    placement::Market,
    protocol::S3Location,
    spec::{Invalid, JobSpec, S3Keys, S3Place, Source, invalid},
};
use afloat_snapshot::store::{Access, try_prefix};
use futures::future::try_join_all;
use tokio::time::timeout;

use crate::{app::App, db, transitions::Result, vault};

const PATIENCE: Duration = Duration::from_secs(30);

type Secrets = BTreeMap<String, String>;

/// Also pins the image.
pub async fn check(app: &App, spec: &mut JobSpec, owner: &str) -> Result<()> {
    if spec.publish.is_some() && app.config.services_url.is_none() {
        return Err(
            invalid("publish", "this opcenter publishes no ports; set services_url in its configuration").into()
        );
    }
    check_deadline(app, spec).await?;
    for mount in &spec.mounts {
        let Source::Host(path) = &mount.source else { continue };
        let (key, how) = if mount.writable { ("writable_paths", "writing") } else { ("readable_paths", "reading") };
        if !app.config.data.allows(Path::new(path), mount.writable) {
            return Err(
                invalid("mounts", format!("{path} is not open for {how}; an admin can add it to data.{key}")).into()
            );
        }
        if app
            .config
            .stores
            .shared
            .as_ref()
            .is_some_and(|store| store.starts_with(path) || Path::new(path).starts_with(store))
        {
            return Err(
                invalid("mounts", format!("{path} overlaps the checkpoint store; mount a folder beside it")).into()
            );
        }
        if app.local_cloud.is_some() && spec.pool.is_none() && !Path::new(path).exists() {
            return Err(invalid("mounts", format!("{path} does not exist")).into());
        }
    }
    let secrets = vault::values_for(app, owner, spec).await?;
    // What it reads may yet be written by the jobs that it waits for.
    let reading = if spec.after.is_empty() && spec.after_any.is_empty() { Access::Read } else { Access::ReadLater };
    let check =
        |(field, place, writes)| check_s3(app, field, place, if writes { Access::Write } else { reading }, &secrets);
    try_join_all(spec.s3_places().map(check)).await?;
    if let Some(image) = spec.image.clone() {
        spec.image_digest = Some(
            image::pin(app, spec, &image, &secrets).await.map_err(|why| invalid("image", format!("{image} {why}")))?,
        );
    }
    Ok(())
}

async fn check_deadline(app: &App, spec: &mut JobSpec) -> Result<()> {
    let Some((deadline, work)) = spec.deadline.zip(spec.estimate) else { return Ok(()) };
    if deadline < db::deployment::clock(&app.pool).await?.now + work {
        return Err(invalid("deadline", format!("it is less than the estimate of {work} away")).into());
    }
    if spec.market == Market::Spot {
        spec.market = Market::SpotFirst;
    }
    Ok(())
}

async fn check_s3(
    app: &App,
    field: &'static str,
    place: &S3Place,
    access: Access,
    secrets: &Secrets,
) -> std::result::Result<(), Invalid> {
    let writes = access == Access::Write;
    let refuse =
        |why: &str| invalid(field, format!("{place} cannot be {}: {why}", if writes { "written" } else { "read" }));
    let rules = &app.config.data;
    // opcenter and its hosts would otherwise send requests wherever a user says.
    if place.endpoint.as_ref().is_some_and(|endpoint| !rules.s3_endpoints.contains(endpoint)) {
        return Err(refuse("an admin has not listed its endpoint in data.s3_endpoints"));
    }
    let keys = place.secret.as_ref().map(|name| {
        S3Keys::of(&secrets[name]).ok_or_else(|| refuse(&format!("secret {name} must hold ACCESS_KEY:SECRET_KEY")))
    });
    // Each task has a place of its own, so the folder above all of them is tried.
    let shared =
        place.key.split_once(afloat_model::spec::INDEX).map(|(start, _)| start.rsplit_once('/').map_or("", |it| it.0));
    let is_folder = field == "mounts" || place.is_folder();
    let prefix = match shared {
        Some(folder) => format!("{folder}/"),
        None if is_folder => format!("{}/", place.key.trim_end_matches('/')),
        None if writes => format!("{}/", place.split().0.key),
        None => place.key.clone(),
    };
    let location = S3Location {
        bucket: place.bucket.clone(),
        prefix: prefix.trim_start_matches('/').into(),
        region: place.region.clone().or(rules.s3_region.clone()),
        endpoint: rules.endpoint_of(place).map(String::from),
    };
    let tried = timeout(PATIENCE, try_prefix(&location, keys.transpose()?, access)).await;
    let advice = if place.secret.is_none() { " Without secret=NAME the bucket must be public." } else { "" };
    let fault = tried.unwrap_or_else(|_| Err("the server does not answer".into())).err();
    fault.map_or(Ok(()), |fault| Err(refuse(&format!("{}.{advice}", fault.trim_end_matches('.')))))
}
