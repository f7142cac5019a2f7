//! `afloat cost`.

use std::io::{self, Write};

use afloat_cli::print::{self, or_dash, table};
use afloat_client::Client;
use afloat_model::{
    cost::{Cost, CostQuery, CostRow},
    units::about,
};
use anyhow::Result;

use crate::args::CostOptions;

/// In cents, or to two digits where it is less than ten of them.
pub fn usd(amount: f64) -> String {
    let places = if amount == 0.0 { 2.0 } else { (1.0 - amount.abs().log10().floor()).clamp(2.0, 8.0) };
    format!("{}${:.*}", if amount < 0.0 { "-" } else { "" }, places as usize, amount.abs())
}

pub fn summary(cost: &Cost) -> String {
    let beside = cost.on_demand_usd.map(|on_demand| format!(", beside {} undisturbed on demand", usd(on_demand)));
    usd(cost.total_usd) + &beside.unwrap_or_default()
}

fn cells(key: String, cost: &Cost) -> [String; 7] {
    let share = cost.saved_usd.zip(cost.on_demand_usd.filter(|on_demand| *on_demand > 0.0));
    let share = share.map(|(saved, on_demand)| format!(" ({:.0}%)", saved / on_demand * 100.0)).unwrap_or_default();
    [
        key,
        about(cost.instance_seconds),
        usd(cost.instance_usd),
        usd(cost.storage_usd),
        usd(cost.total_usd),
        or_dash(cost.on_demand_usd.map(usd)),
        or_dash(cost.saved_usd.map(usd)) + &share,
    ]
}

pub async fn report(client: &Client, options: CostOptions) -> Result<()> {
    let CostOptions { id, by, since, until, user, tag, limit, csv, format } = options;
    if let Some(id) = &id {
        // A job that does not exist is an error, and not a cost of zero.
        client.job(id).await?;
    }
    let query = CostQuery { by, since, until, job: id, user, tag, limit: Some(limit), cursor: None };
    if csv {
        return Ok(io::stdout().write_all(&client.cost_csv(&query).await?)?);
    }
    let report = client.cost(&query).await?;
    if report.next.is_some() {
        eprintln!("afloat: these are the first {limit} rows, and the total is of all; --limit or --csv shows more");
    }
    if report.total.unpriced_jobs > 0 {
        eprintln!("afloat: {} of the jobs lack a price, and are left out of the savings", report.total.unpriced_jobs);
    }
    let key = |row: &CostRow| {
        if row.key.is_empty() {
            "(no tag)".into()
        } else {
            format!("{}  {}", row.key, row.name.as_deref().unwrap_or_default())
        }
    };
    let rows = report.items.iter().map(|row| cells(key(row), &row.cost));
    let first = by.to_string().to_uppercase();
    let header = [&first, "INSTANCE TIME", "INSTANCES", "STORAGE", "TOTAL", "ON DEMAND", "SAVED"];
    print::either(format, &report, || table(Some(header), rows.chain([cells("Total".into(), &report.total)])))
}

#[cfg(test)]
mod tests {
    #[test]
    fn amounts_keep_two_digits_however_small() {
        let shown = [0.0, 1234.567, 0.5, 0.0512, 0.000_021_4, -0.003].map(super::usd);
        assert_eq!(shown, ["$0.00", "$1234.57", "$0.50", "$0.051", "$0.000021", "-$0.0030"]);
    }
}
