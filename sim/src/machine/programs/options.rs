//! Command-line options, as getopt reads them.

use super::Stop;

pub struct Options<'a> {
    /// Each option under its first name, with its value if it takes one.
    given: Vec<(&'static str, &'a str)>,
    pub operands: Vec<&'a str>,
}

impl<'a> Options<'a> {
    /// Reads `args` by a `spec` such as `"p|parents m|mode="`, in which `=` marks an option with a value.
    /// A leading `+` makes the first operand end the options.
    pub fn parse(spec: &'static str, args: &'a [String]) -> Result<Self, Stop> {
        let lookup = |wanted: &str| {
            let mut entries = spec.trim_start_matches('+').split(' ');
            let entry =
                entries.find(|entry| entry.trim_end_matches('=').split('|').any(|name| name == wanted));
            let entry = entry.ok_or(Stop::NotModelled)?;
            Ok::<_, Stop>((entry.split(['|', '=']).next().unwrap_or(entry), entry.ends_with('=')))
        };
        let mut options = Options { given: Vec::new(), operands: Vec::new() };
        let mut args = args.iter().map(String::as_str);
        while let Some(arg) = args.next() {
            if arg == "--" {
                break;
            } else if let Some(long) = arg.strip_prefix("--") {
                let (name, attached) =
                    long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                let (name, has_value) = lookup(name)?;
                let value = if has_value { attached.or_else(|| args.next()) } else { Some("") };
                options.given.push((name, value.ok_or(Stop::NotModelled)?));
            } else if let Some(letters) = arg.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                for (at, letter) in letters.char_indices() {
                    let (letter, rest) = letters[at..].split_at(letter.len_utf8());
                    let (name, has_value) = lookup(letter)?;
                    if has_value {
                        let value = if rest.is_empty() { args.next() } else { Some(rest) };
                        options.given.push((name, value.ok_or(Stop::NotModelled)?));
                        break;
                    }
                    options.given.push((name, ""));
                }
            } else {
                options.operands.push(arg);
                if spec.starts_with('+') {
                    break;
                }
            }
        }
        options.operands.extend(args);
        Ok(options)
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.given.iter().filter(move |(given, _)| *given == name).map(|(_, value)| *value)
    }

    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.values(name).last()
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Stop> {
        self.value(name).map(str::parse).transpose().map_err(|_| Stop::NotModelled)
    }

    /// The operands, as a command to run.
    pub fn command(&self, skip: usize) -> Vec<String> {
        self.operands.iter().skip(skip).map(|word| word.to_string()).collect()
    }
}
