//! These tests run the scripts with dash and bash. In a command, `@` stands for a value.

use std::process::Command;

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;

const AWKWARD_VALUES: [&str; 11] = [
    "",
    "4096",
    "a  *",
    "'; echo x; '",
    "\"$(echo x)\"",
    "`echo x`",
    "${v}",
    "a\nb\\",
    "END",
    "\nEND\necho x\nrockfall_end_of_document\n.",
    "\t~",
];

/// Commands, each with what it prints.
const COMMANDS: [(&str, &str); 25] = [
    (r"printf %s. \<@\>", "<@>."),
    (r#"printf %s. "<@>" '<@>' @"#, "<@>.<@>.@."),
    ("# it's a comment, @\nprintf %s. @", "@."),
    ("true # a \" here\nprintf %s. @ # and @", "@."),
    (r#": \ # $# @#; printf %s. '@'"#, "@."),
    (r#"printf %s "$(printf %s. "@" @ '@')""#, "@.@.@."),
    (r#"printf %s "`printf %s. @`""#, "@."),
    (r#"printf %s. "$(true)@" "it's @" '"@'"#, "@.it's @.\"@."),
    (r#"printf %s. ${x:-@} "${x:-'@'}" ${x:-'@'}"#, "@.'@'.@."),
    (r#"printf %s. \@ "\@""#, r"\@.\@."),
    (r#"printf %s "$(case a in a) printf %s. @;; esac)@""#, "@.@"),
    (
        r#"printf %s "$(case a in (a) printf %s. @;; esac)@""#,
        "@.@",
    ),
    (r#"printf %s. "$(echo case of)@""#, "case of@."),
    ("printf %s. $((1 << 2)) @", "4.@."),
    ("cat <<END\na=@\n@\n\"@\" '@'\nEND", "a=@\n@\n\"@\" '@'\n"),
    ("cat <<END\nit's\n END\nEND\nprintf %s. @", "it's\n END\n@."),
    ("cat <<END\n $(printf %s. @ '@')\nEND", " @.@.\n"),
    ("cat <<'END'\n@\n$x `y` \\\n\\@\nEND", "@\n$x `y` \\\n\\@\n"),
    ("cat <<'END'\n$x it's\nEND\nprintf %s. @", "$x it's\n@."),
    ("cat << \"THE END\" | cat\n@\nTHE END", "@\n"),
    ("cat <<-\\END\n\t@\n\tEND\nprintf %s. '@'", "@\n@."),
    (
        "cat <<'A'; cat <<B; cat <<'C'\n@\nA\n@\nB\n@\nC",
        "@\n@\n@\n",
    ),
    ("cat <<END; printf %s. @\n@\nEND", "@\n@."),
    ("cat <<'END' &\n@\nEND\nwait", "@\n"),
    ("printf %s \"$(cat <<'END'\n@.\nEND\n)@\"", "@.@"),
];

fn script_of(command: &str, value: &str) -> Result<String, QuotingError> {
    let values = vec![value; command.matches('@').count()];
    script(&command.replace('@', "\0"), &values)
}

fn assert_prints(command: &str, value: &str, expected: &str) {
    let script = script_of(command, value).unwrap();
    for shell in ["sh", "bash"] {
        let output = Command::new(shell).args(["-c", &script]).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert_eq!(printed, expected.replace('@', value), "{shell}: {script}");
    }
}

#[test]
fn a_value_is_text_wherever_it_stands_and_whatever_came_before() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for value in AWKWARD_VALUES {
        let shuffled = COMMANDS.sample(&mut random, COMMANDS.len());
        let (commands, outputs): (Vec<_>, String) = shuffled.copied().unzip();
        assert_prints(&commands.join("\n"), value, &outputs);
    }
    for (command, output) in COMMANDS {
        assert_prints(command, "a  *", output);
    }
}

#[test]
fn a_number_can_be_used_in_arithmetic() {
    assert_prints("echo $(( (@ + 1) * 2 )) @", "20", "42 20\n");
}

#[test]
fn what_cannot_be_made_safe_is_refused() {
    let index = script_of("echo $((@))", "a[$(echo x)]");
    assert_eq!(index, Err(QuotingError::IndexInArithmetic));
    assert_eq!(script_of("echo @", "a\0"), Err(QuotingError::Nul));
    assert_eq!(script_of("echo \0", ""), Err(QuotingError::Nul));
    assert!(script_of(&"$(".repeat(MAX_DEPTH - 1), "").is_ok());
    let too_deep = script_of(&"$(".repeat(MAX_DEPTH), "");
    assert_eq!(too_deep, Err(QuotingError::TooDeep));
}

#[test]
fn in_any_command_a_value_is_assigned_once_and_referred_to_at_most_once() {
    let tokens = [
        "@", "'", "\"", "`", "\\", "$(", "$((", "${", "(", ")", "}", "<<", "<<-", "E", "é", "#",
        "\n", " ", ";", "case ", "esac ",
    ];
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for _ in 0..20_000 {
        let length = random.random_range(0..16);
        let command = String::from_iter((0..length).map(|_| *tokens.choose(&mut random).unwrap()));
        let script = script_of(&command, "secret").unwrap();
        let count = command.matches('@').count();
        assert_eq!(script.matches("secret").count(), count, "{command:?}");
        assert!(script.matches("{rockfall_value").count() <= count);
        assert!(!script.contains(VALUE_MARKER), "{command:?}");
    }
}

#[test]
fn only_a_single_program_replaces_the_shell() {
    let replaces = |command| script_of(command, "").unwrap().contains("exec ");
    let programs = [
        "rping -s 2>&1",
        "a 'b; c'",
        "a \\\n b\n",
        "a @",
        "a $(b; c)",
    ];
    assert!(programs.into_iter().all(replaces));
    let others = [
        "a | b", "a && b", "a\nb", "a\n@", "A=1 a", "exit 3", "type a", "(a)",
    ];
    assert!(!others.into_iter().any(replaces));
}
