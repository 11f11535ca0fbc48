use std::process::{Command, Output};

use khost_stdlib::quote::shell_quote;
use proptest::prelude::*;

use crate::support::seeded;

fn sh(script: &str) -> Output {
    Command::new("sh").args(["-c", script]).output().unwrap()
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_shell_gets_the_same_words_also_when_nested(
        words in prop::collection::vec(r#"[-'"\\$`!#&;|<>(){}\[\]*?~=% \t\r\n0é]{0,8}|[^\x00]{0,4}"#, 1..30),
    ) {
        let command = format!(r"printf '%s\0' {}", shell_quote(&words));
        let expected: String = words.iter().map(|word| format!("{word}\0")).collect();
        prop_assert_eq!(sh(&command).stdout, expected.as_bytes());
        prop_assert_eq!(sh(&shell_quote(["sh", "-c", &command])).stdout, expected.as_bytes());
    }
}

#[test]
fn a_first_word_is_always_a_command_name() {
    for word in ["a=b", "if", "!", "#", ""] {
        let status = sh(&shell_quote([word])).status.code();
        assert!(matches!(status, Some(126 | 127)), "{word}: {status:?}");
    }
}

#[test]
fn ordinary_words_stay_readable() {
    assert_eq!(shell_quote(["ls", "--color=never", "/etc/a.d", "a b"]), "ls --color=never /etc/a.d 'a b'");
}
