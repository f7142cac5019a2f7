//! `afloat secret`.

use std::io::IsTerminal;

use afloat_cli::{
    input::read_secret,
    print::{self, moment, table},
    requests::collect,
};
use afloat_client::Client;
use afloat_model::api::{PageQuery, Secret};
use anyhow::Result;

use crate::args::SecretCommand;

pub async fn manage(client: &Client, command: SecretCommand) -> Result<()> {
    match command {
        SecretCommand::List { format } => {
            let secrets =
                collect(usize::MAX, async |limit, cursor| client.secrets(&PageQuery { limit, cursor }).await).await?;
            let row = |secret: &Secret| [secret.name.clone(), moment(secret.set_at)];
            print::either(format, &secrets, || table(Some(["NAME", "SET"]), secrets.iter().map(row)))
        }
        SecretCommand::Set { name, file, format } => {
            if file.as_os_str() == "-" && std::io::stdin().is_terminal() {
                eprintln!("afloat: type the value, and then Enter and Ctrl-D");
            }
            let secret = client.set_secret(&name, &read_secret(&file)?).await?;
            print::either(format, &secret, || format!("Secret {} is stored.", secret.name))
        }
        SecretCommand::Get { name } => print::secret(&client.secret_value(&name).await?),
        SecretCommand::Delete { name, format } => {
            let secret = client.delete_secret(&name).await?;
            print::either(format, &secret, || format!("Secret {} is deleted.", secret.name))
        }
    }
}
