//! The results, printed as they come.

use std::process::ExitCode;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    AtMost(f64),
    AtLeast(f64),
}

pub struct Table {
    filters: Vec<String>,
    sections: usize,
    missed: usize,
}

impl Table {
    pub fn new(filters: Vec<String>) -> Self {
        Self { filters, sections: 0, missed: 0 }
    }

    /// Prints the heading of a section that is to run.
    pub fn begins(&mut self, section: &str) -> bool {
        let wanted = self.filters.is_empty() || self.filters.iter().any(|filter| section.contains(filter));
        if wanted {
            self.sections += 1;
            println!("{section}");
        }
        wanted
    }

    pub fn row(&mut self, name: &str, value: f64, unit: &str, target: Target) {
        let (met, aim) = match target {
            Target::None => (true, String::new()),
            Target::AtMost(limit) => (value <= limit, format!("at most {limit}")),
            Target::AtLeast(limit) => (value >= limit, format!("at least {limit}")),
        };
        self.missed += usize::from(!met);
        println!("  {name:<64} {value:>9.3} {unit:<2}  {aim}{}", if met { "" } else { ": MISSED" });
    }

    pub fn status(&self) -> ExitCode {
        println!("{} sections ran, and {} targets were missed", self.sections, self.missed);
        if self.sections > 0 && self.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
