//! What one command printed, and how it ended.

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        // Errors are wrapped to the terminal, so line breaks and their margins do not count.
        let words =
            |text: &str| text.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ");
        for phrase in phrases {
            assert!(words(&self.text()).contains(&words(phrase)), "no `{phrase}` in:\n{}", self.text());
        }
        self
    }

    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        self.exits(1).says(phrases)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}:\n{}", self.text()))
    }

    /// The changes of a `--json` run, each as `create server web-1`.
    #[track_caller]
    pub fn changes(&self) -> Vec<String> {
        let line =
            |change: &Value| ["action", "kind", "name"].map(|key| change[key].as_str().unwrap()).join(" ");
        self.json()["changes"].as_array().unwrap().iter().map(line).collect()
    }
}
