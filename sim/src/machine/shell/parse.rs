//! The grammar of commands.

use std::sync::{Arc, OnceLock};

use super::syntax::{
    AndOr, Body, Command, List, Mode, Part, Pipeline, Redirect, SyntaxError, Value, When, Word, is_name,
    is_name_character,
};
use super::words::{Quoting, ends_word};

pub type Parsed<T> = Result<T, SyntaxError>;

const MAX_NESTING: usize = 32;
const CLOSERS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const REDIRECTIONS: [(&str, u8, Mode); 8] = [
    ("<<-", 0, Mode::Document),
    ("<<", 0, Mode::Document),
    ("<&", 0, Mode::Duplicate),
    ("<", 0, Mode::Read),
    (">>", 1, Mode::Append),
    (">&", 1, Mode::Duplicate),
    (">|", 1, Mode::Clobber),
    (">", 1, Mode::Write),
];

pub fn parse(script: &str) -> Parsed<List> {
    Parser::new(script, 0).script()
}

struct PendingDocument {
    delimiter: String,
    literal: bool,
    strip_tabs: bool,
    target: Arc<OnceLock<Word>>,
}

pub struct Parser<'a> {
    pub rest: &'a str,
    pub depth: usize,
    documents: Vec<PendingDocument>,
}

impl<'a> Parser<'a> {
    pub fn new(rest: &'a str, depth: usize) -> Self {
        Parser { rest, depth, documents: Vec::new() }
    }

    pub fn script(mut self) -> Parsed<List> {
        let list = self.list()?;
        if self.rest.is_empty() { Ok(list) } else { Err(SyntaxError::Unsupported) }
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            return Err(SyntaxError::Unsupported);
        }
        self.depth += 1;
        let result = inner(self);
        self.depth -= 1;
        result
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    pub fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !keep(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub fn require(&self, found: bool) -> Parsed<()> {
        match found {
            true => Ok(()),
            false if self.rest.is_empty() => Err(SyntaxError::Unterminated),
            false => Err(SyntaxError::Unsupported),
        }
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
        if self.rest.starts_with('#') {
            self.take_while(|c| c != '\n');
        }
    }

    fn skip_lines(&mut self) -> Parsed<()> {
        while self.operator("\n") {
            for document in std::mem::take(&mut self.documents) {
                self.read_document(document)?;
            }
        }
        Ok(())
    }

    fn read_document(&mut self, document: PendingDocument) -> Parsed<()> {
        let mut text = String::new();
        while !self.rest.is_empty() {
            self.take_while(|c| document.strip_tabs && c == '\t');
            let line = self.take_while(|c| c != '\n');
            self.eat("\n");
            if line == document.delimiter {
                break;
            }
            text.extend([line, "\n"]);
        }
        let word = match document.literal {
            true => vec![Part { quoted: true, value: Value::Text(text) }],
            false => Parser::new(&text, self.depth).parts(Quoting::Document, &|_| false)?,
        };
        document.target.get_or_init(|| word);
        Ok(())
    }

    fn operator(&mut self, text: &str) -> bool {
        self.skip_blanks();
        self.eat(text)
    }

    fn at_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.rest.strip_prefix(keyword).is_some_and(|after| after.chars().next().is_none_or(ends_word))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        self.at_keyword(keyword) && self.eat(keyword)
    }

    fn word(&mut self) -> Parsed<Option<Word>> {
        self.skip_blanks();
        Ok(Some(self.parts(Quoting::None, &ends_word)?).filter(|word| !word.is_empty()))
    }

    fn required_word(&mut self) -> Parsed<Word> {
        self.word()?.ok_or(SyntaxError::Unsupported)
    }

    /// A list and the keyword or parenthesis that closes it.
    pub fn list_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.list()?;
        let closed = if closer == ")" { self.operator(closer) } else { self.keyword(closer) };
        self.require(closed).map(|()| list)
    }

    fn list(&mut self) -> Parsed<List> {
        let mut list = Vec::new();
        loop {
            self.skip_lines()?;
            let closed = self.rest.is_empty() || self.rest.starts_with(')') || self.rest.starts_with(";;");
            if closed || CLOSERS.iter().any(|closer| self.at_keyword(closer)) {
                return Ok(list);
            }
            list.push(self.and_or()?);
            if !self.rest.starts_with(";;") && !self.eat(";") && !self.rest.starts_with('\n') {
                return Ok(list);
            }
        }
    }

    fn and_or(&mut self) -> Parsed<AndOr> {
        let mut steps = vec![(When::Always, self.pipeline()?)];
        loop {
            let when = match () {
                () if self.operator("&&") => When::Succeeded,
                () if self.operator("||") => When::Failed,
                () => return Ok(AndOr(steps)),
            };
            self.skip_lines()?;
            steps.push((when, self.pipeline()?));
        }
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let negated = self.keyword("!");
        let mut commands = vec![self.nested(Self::command)?];
        while !self.rest.starts_with("||") && self.eat("|") {
            self.skip_lines()?;
            commands.push(self.nested(Self::command)?);
        }
        Ok(Pipeline { negated, commands })
    }

    fn command(&mut self) -> Parsed<Command> {
        let until = self.at_keyword("until");
        let body = if self.at_keyword("[[") || self.rest.starts_with("((") {
            return Err(SyntaxError::Unsupported);
        } else if self.keyword("{") {
            Body::Group(self.list_until("}")?)
        } else if self.eat("(") {
            Body::Subshell(self.list_until(")")?)
        } else if self.keyword("if") {
            self.if_clause()?
        } else if self.keyword("for") {
            self.for_clause()?
        } else if self.keyword("case") {
            self.case_clause()?
        } else if self.keyword("while") || self.keyword("until") {
            Body::While { until, condition: self.list_until("do")?, body: self.list_until("done")? }
        } else if let Some(name) = self.function_name() {
            self.skip_lines()?;
            Body::Function { name, body: Arc::new(self.nested(Self::command)?) }
        } else {
            return self.simple();
        };
        let mut redirects = Vec::new();
        while let Some(redirect) = self.redirect()? {
            redirects.push(redirect);
        }
        Ok(Command { body, redirects })
    }

    fn function_name(&mut self) -> Option<String> {
        let start = self.rest;
        let name = self.take_while(is_name_character);
        if is_name(name) && self.operator("(") && self.operator(")") {
            return Some(name.to_owned());
        }
        self.rest = start;
        None
    }

    fn if_clause(&mut self) -> Parsed<Body> {
        let mut branches = vec![(self.list_until("then")?, self.list()?)];
        while self.keyword("elif") {
            branches.push((self.list_until("then")?, self.list()?));
        }
        self.keyword("else");
        Ok(Body::If { branches, otherwise: self.list_until("fi")? })
    }

    fn for_clause(&mut self) -> Parsed<Body> {
        self.skip_blanks();
        let name = self.take_while(is_name_character).to_owned();
        self.require(is_name(&name))?;
        self.skip_lines()?;
        let mut words = self.keyword("in").then(Vec::new);
        while let Some(words) = &mut words
            && let Some(word) = self.word()?
        {
            words.push(word);
        }
        self.operator(";");
        self.list_until("do")?;
        Ok(Body::For { name, words, body: self.list_until("done")? })
    }

    fn case_clause(&mut self) -> Parsed<Body> {
        let word = self.required_word()?;
        self.skip_lines()?;
        let opened = self.keyword("in");
        self.require(opened)?;
        let mut arms = Vec::new();
        loop {
            self.skip_lines()?;
            if self.keyword("esac") {
                return Ok(Body::Case { word, arms });
            }
            self.operator("(");
            let mut patterns = vec![self.required_word()?];
            while self.operator("|") {
                patterns.push(self.required_word()?);
            }
            let closed = self.operator(")");
            self.require(closed)?;
            arms.push((patterns, self.list()?));
            self.operator(";;");
        }
    }

    fn simple(&mut self) -> Parsed<Command> {
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if words.is_empty()
                && let Some(name) = self.assigned_name()
            {
                assignments.push((name, self.parts(Quoting::None, &ends_word)?));
            } else if let Some(word) = self.word()? {
                words.push(word);
            } else {
                self.require(assignments.len() + words.len() + redirects.len() > 0)?;
                return Ok(Command { body: Body::Simple { assignments, words }, redirects });
            }
        }
    }

    fn assigned_name(&mut self) -> Option<String> {
        let after = self.rest.trim_start_matches(is_name_character);
        let name = &self.rest[..self.rest.len() - after.len()];
        self.rest = after.strip_prefix('=').filter(|_| is_name(name))?;
        Some(name.to_owned())
    }

    fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        self.skip_blanks();
        let number = self.rest.bytes().next().filter(u8::is_ascii_digit).map(|digit| digit - b'0');
        let after = &self.rest[usize::from(number.is_some())..];
        let Some(&(operator, usual, mode)) = REDIRECTIONS.iter().find(|(text, ..)| after.starts_with(text))
        else {
            return Ok(None);
        };
        self.rest = &after[operator.len()..];
        let word = self.required_word()?;
        let target = Arc::new(OnceLock::new());
        if mode == Mode::Document {
            let mut delimiter = String::new();
            for part in &word {
                let Value::Text(text) = &part.value else { return Err(SyntaxError::Unsupported) };
                delimiter.push_str(text);
            }
            let (literal, strip_tabs) = (word.iter().any(|part| part.quoted), operator == "<<-");
            self.documents.push(PendingDocument { delimiter, literal, strip_tabs, target: target.clone() });
        } else {
            target.get_or_init(|| word);
        }
        Ok(Some(Redirect { fd: number.unwrap_or(usual), mode, target }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_other_shells_know_is_unsupported_rather_than_wrong() {
        for script in ["[[ -f x ]]", "a=(1 2)", "cat <(ls)", "sleep 1 &", "echo ${a/b/c}", "cat <<< x"] {
            assert_eq!(parse(script).unwrap_err(), SyntaxError::Unsupported, "{script}");
        }
    }

    #[test]
    fn an_unfinished_script_is_wrong() {
        for script in ["echo 'a", "echo \"a", "if true; then echo", "echo $(ls", "true &&"] {
            assert_eq!(parse(script).unwrap_err(), SyntaxError::Unterminated, "{script}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        for opener in ["$(", "{ ", "${a:-", "\"$((", "f() "] {
            assert_eq!(parse(&opener.repeat(100_000)).unwrap_err(), SyntaxError::Unsupported, "{opener}");
        }
    }

    #[test]
    fn no_soup_of_tokens_panics() {
        let tokens = "$ ( ) { } ' \" \\ ` ; & | < > # = ~ é a 2 if then fi for in do done case esac : - % *";
        let tokens: Vec<&str> = tokens.split(' ').chain([" ", " ", "\n"]).collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut soup = || (0..random.usize(..10)).filter_map(|_| random.choice(&tokens).copied()).collect();
        let accepted = (0..5000).map(|_| soup()).filter(|script: &String| parse(script).is_ok()).count();
        assert!((500..4500).contains(&accepted), "{accepted}");
    }
}
