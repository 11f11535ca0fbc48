//! Commands that are part of the shell.

use super::super::fs::{EXECUTE, Errno};
use super::super::programs;
use super::syntax::is_name;
use super::{Flow, Jump, Shell, conditions, printf};

const BUILTINS: [&str; 25] = [
    ".", ":", "[", "break", "cd", "command", "continue", "echo", "eval", "exec", "exit", "export", "false",
    "local", "printf", "pwd", "read", "return", "set", "shift", "test", "trap", "true", "umask", "unset",
];

impl Shell<'_> {
    /// Gives nothing for a program, and for a use of a builtin that is not modelled.
    pub(super) async fn builtin(&mut self, name: &str, args: &[String]) -> Flow<Option<u8>> {
        let words: Vec<&str> = args.iter().map(String::as_str).collect();
        let status = match (programs::plain_name(name), words.as_slice()) {
            (":" | "true", _) => 0,
            ("false", _) => 1,
            ("echo", ["-n", rest @ ..]) => self.print(printf::unescape(&rest.join(" "))).await?,
            ("echo", _) => self.print(printf::unescape(&(words.join(" ") + "\n"))).await?,
            ("printf", ["--", format, values @ ..] | [format, values @ ..]) => {
                match printf::format(format, values) {
                    Some(bytes) => self.print(bytes).await?,
                    None => return Ok(None),
                }
            }
            ("test", operands) | ("[", [operands @ .., "]"]) => {
                match self.system(|system| conditions::test(system.fs(), &self.actor, operands)).await? {
                    Ok(holds) => u8::from(!holds),
                    Err(reason) => self.complain(2, &format!("sh: {name}: {reason}")).await?,
                }
            }
            ("exit", _) => return Err(Jump::Exit(self.given_status(&words).await?)),
            ("return", _) => return Err(Jump::Return(self.given_status(&words).await?)),
            ("break", []) => return Err(Jump::Break),
            ("continue", []) => return Err(Jump::Continue),
            ("exec", []) => 0,
            ("exec", _) => {
                self.exit_trap = None;
                return Err(Jump::Exit(self.execute(args).await?));
            }
            ("eval", _) => self.eval(&words.join(" ")).await?,
            (".", [path]) => match self.system(|system| system.fs().read(&self.actor, path)?.text()).await? {
                Ok(script) => self.eval(&script).await?,
                Err(error) => return self.fatal(&format!(".: cannot open {path}: {error}")).await,
            },
            ("command", ["-v", wanted])
                if BUILTINS.contains(wanted) || self.functions.contains_key(*wanted) =>
            {
                self.print(format!("{wanted}\n")).await?
            }
            ("command", ["-v", wanted]) => match programs::locate(self, wanted).await? {
                Some(path) => self.print(path + "\n").await?,
                None => 127,
            },
            ("command", _) => self.execute(args).await?,
            ("set", _) => return Ok(self.set(&words)),
            ("shift", [] | [_]) => match words.first().map_or(Ok(1), |count| count.parse()) {
                Ok(count) if count < self.arguments.len() => {
                    self.arguments.drain(1..=count);
                    0
                }
                _ => return self.fatal("shift: can't shift that many").await,
            },
            ("export" | "local", _) => self.declare(name == "local", &words),
            ("unset", _) => {
                self.variables.retain(|name, _| !args.contains(name));
                0
            }
            ("trap", [action, conditions @ ..]) => {
                if conditions.contains(&"EXIT") || conditions.contains(&"0") {
                    self.exit_trap = (*action != "-").then(|| action.to_string());
                }
                0
            }
            ("umask", []) => self.print(format!("{:04o}\n", self.actor.umask)).await?,
            ("umask", [mask]) if let Ok(mask) = u32::from_str_radix(mask, 8) => {
                self.actor.umask = mask & 0o777;
                0
            }
            ("cd", []) => {
                self.change_directory(&self.variable("HOME").map(String::from).unwrap_or_default()).await?
            }
            ("cd", [path] | ["--", path]) => self.change_directory(path).await?,
            ("pwd", _) => self.print(format!("{}\n", self.actor.cwd)).await?,
            ("read", ["-r", names @ ..] | names) if names.iter().all(|name| is_name(name)) => {
                self.read_variables(names).await
            }
            _ => return Ok(None),
        };
        Ok(Some(status))
    }

    async fn given_status(&self, words: &[&str]) -> Flow {
        match words.first().map_or(Ok(self.status.into()), |word| word.parse::<u32>()) {
            Ok(status) => Ok(status as u8),
            Err(_) => self.fatal(&format!("Illegal number: {}", words[0])).await,
        }
    }

    fn set(&mut self, mut words: &[&str]) -> Option<u8> {
        while let Some((word, rest)) = words.split_first() {
            if *word == "--" || !word.starts_with(['-', '+']) {
                let values = if *word == "--" { rest } else { words };
                self.arguments.splice(1.., values.iter().map(|value| value.to_string()));
                break;
            }
            words = rest;
            for letter in word[1..].chars() {
                let flag = match letter {
                    'e' | 'u' | 'f' | 'C' | 'x' => letter,
                    'o' => match *words.split_off_first()? {
                        "errexit" => 'e',
                        "nounset" => 'u',
                        "pipefail" => 'P',
                        _ => return None,
                    },
                    _ => return None,
                };
                self.flags.remove(&flag);
                self.flags.extend(word.starts_with('-').then_some(flag));
            }
        }
        Some(0)
    }

    fn declare(&mut self, local: bool, words: &[&str]) -> u8 {
        for word in words {
            let (name, value) =
                word.split_once('=').unwrap_or((word, self.variable(word).unwrap_or_default()));
            let (name, value) = (name.to_owned(), value.to_owned());
            if local {
                self.hide(&name);
                self.assign(&name, &value);
            } else {
                self.export(&name, &value);
            }
        }
        0
    }

    async fn change_directory(&mut self, path: &str) -> Flow {
        let resolved = self.system(|system| match system.fs().stat(&self.actor, path, true)? {
            node if !node.is_directory() => Err(Errno::NotDirectory),
            node if !node.permits(&self.actor.user, EXECUTE) => Err(Errno::Denied),
            _ => system.fs().resolve(&self.actor, path, true),
        });
        match resolved.await? {
            Ok(directory) => self.actor.cwd = directory,
            Err(_) => return self.complain(2, &format!("sh: cd: can't cd to {path}")).await,
        }
        Ok(0)
    }

    async fn read_variables(&mut self, names: &[&str]) -> u8 {
        let line = self.read_line().await;
        let separators = self.separators().to_owned();
        let blank = |c: char| c.is_whitespace() && separators.contains(c);
        let mut rest = line.trim_end_matches('\n').trim_matches(blank);
        for (index, name) in names.iter().enumerate() {
            let parts = rest.split_once(|c| separators.contains(c)).filter(|_| index + 1 < names.len());
            let (value, after) = parts.unwrap_or((rest, ""));
            self.assign(name, value);
            rest = after.trim_start_matches(blank);
        }
        u8::from(!line.ends_with('\n'))
    }
}
