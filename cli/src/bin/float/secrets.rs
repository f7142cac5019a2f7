//! `float secret`.

use afloat_cli::{input::read_secret, print, requests::collect};
use afloat_client::Client;
use afloat_model::api::{PageQuery, Secret, SecretValue};
use anyhow::Result;

use crate::{
    args::SecretCommand,
    output::{Fields, Format, print_all, text},
    record::moment,
};

pub async fn all(client: &Client) -> Result<Vec<Secret>> {
    collect(usize::MAX, async |limit, cursor| client.secrets(&PageQuery { limit, cursor }).await).await
}

pub async fn manage(client: &Client, command: SecretCommand, format: Option<Format>) -> Result<()> {
    match command {
        SecretCommand::Set { name, value, file } => {
            let value = file.map_or(Ok(SecretValue { value: value.unwrap_or_default() }), |it| read_secret(&it))?;
            print::line(&format!("Set {} successfully", client.set_secret(&name, &value).await?.name))
        }
        SecretCommand::Get { name } => print::secret(&client.secret_value(&name).await?),
        SecretCommand::Unset { name } => {
            print::line(&format!("Unset {} successfully", client.delete_secret(&name).await?.name))
        }
        SecretCommand::List => {
            let fields =
                |it: &Secret| Fields::of([("name", Some(text(&it.name))), ("setTime", Some(moment(it.set_at)))]);
            let records: Vec<Fields> = all(client).await?.iter().map(fields).collect();
            print_all(&records, &[("NAME", "name"), ("SET TIME", "setTime")], format)
        }
    }
}
