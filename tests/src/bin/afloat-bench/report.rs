//! The table of results.

use comfy_table::{Table, presets};

pub struct Report {
    table: Table,
    stores: usize,
}

/// A figure for one store, and whether it meets the row's target.
pub struct Cell(pub String, pub bool);

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl Report {
    pub fn new(stores: &[String]) -> Self {
        let mut table = Table::new();
        let header = ["Case", "Target", "Stock CRIU"].into_iter().chain(stores.iter().map(String::as_str));
        table.load_preset(presets::ASCII_MARKDOWN).set_header(header);
        Self { table, stores: stores.len() }
    }

    /// The targets are for the first store, so only its misses are marked.
    pub fn row(&mut self, case: &str, target: &str, stock: Option<f64>, cells: impl IntoIterator<Item = Cell>) {
        let mark = |(position, Cell(text, met)): (usize, Cell)| {
            if met || position > 0 { text } else { format!("{text} MISSED") }
        };
        let lead =
            [case.to_owned(), target.to_owned(), stock.map(|seconds| format!("{seconds:.2} s")).unwrap_or_default()];
        let cells = cells.into_iter().enumerate().map(mark).chain(std::iter::repeat(String::new())).take(self.stores);
        let row: Vec<String> = lead.into_iter().chain(cells).collect();
        eprintln!("{}", row.join(" | "));
        self.table.add_row(row);
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.table.fmt(f)
    }
}
