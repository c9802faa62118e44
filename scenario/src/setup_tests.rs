use std::fs;

use rockfall_format::{Scenario, Settings, Source, StepAction};
use tempfile::TempDir;

use crate::library;

const HEAD: &str = "format = 1\ntitle = 't'\n";

/// A folder with these files, each after the two lines of `HEAD`.
fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, body) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{HEAD}{body}")).unwrap();
    }
    folder
}

fn read_main(folder: &TempDir, settings: &Settings) -> Result<Scenario, String> {
    let source = library::find(&folder.path().join("main.toml")).unwrap();
    crate::read(&source, settings).map_err(|error| error.to_string())
}

fn read(files: &[(&str, &str)]) -> Result<Scenario, String> {
    read_main(&folder_with(files), &Settings::default())
}

/// The name and the text of each command.
fn commands(scenario: &Scenario) -> Vec<String> {
    let commands = scenario.actions().filter_map(|action| match action {
        StepAction::Run(it) | StepAction::Start(it) => Some(format!("{}: {}", it.name, it.shown)),
        _ => None,
    });
    commands.collect()
}

#[test]
fn a_setup_brings_its_needs_and_first_steps_but_no_rules_or_checks() {
    let base = "setup_until = 'fault'
        params = { a = 1, b = 2 }
        control = { a = 0 }
        services = ['rping', 'accept:1']
        peer = { modules = 'x', cpus = 2, mtu = 9000, sysctl.k = { a = 1, b = 2 } }
        fault = [{ rule = 'drop rc' }]
        step = [{ peer = 'one ${a} ${b}' }, { peer = 'never', mark = 'fault' }, { peer = 'no' }]
        symptom = [{ log = 'x' }]";
    let main = "setup = 'base.toml'
        params = { b = 3 }
        services = 'rping'
        peer = { modules = 'y', cpus = 4, sysctl.k.b = 5 }
        step = [{ peer = 'two' }]";
    let scenario = read(&[("base.toml", base), ("main.toml", main)]).unwrap();
    assert_eq!(
        commands(&scenario),
        ["setup-line-9: one 1 3", "line-7: two"]
    );
    let needs = &scenario.hosts[0];
    assert_eq!(needs.modules, ["x", "y"]);
    assert_eq!((needs.cpus, needs.mtu), (Some(4), Some(9000)));
    assert_eq!(
        format!("{:?}", needs.sysctl),
        r#"[("k.a", "1"), ("k.b", "5")]"#
    );
    assert_eq!(scenario.services.len(), 2);
    assert!(scenario.faults.is_empty() && scenario.checks.is_empty());
    assert!(scenario.steps[0].place().ends_with("/base.toml"));
    assert_eq!(scenario.steps[1].place(), "line 7");
}

#[test]
fn each_file_of_a_chain_keeps_its_folder_also_in_the_file_as_run() {
    let folder = folder_with(&[
        (
            "main.toml",
            "setup = 'a/s.toml'\nstep = [{ peer = '${p}' }]\nparams.setup-home = 'mine'",
        ),
        (
            "a/s.toml",
            "setup = 'b/s.toml'\nstep = [{ peer = '${here} $${here}' }]\nparams.p = '${here}'",
        ),
        (
            "a/b/s.toml",
            "\nstep = [{ peer = '${here} ${setup-home}' }]",
        ),
    ]);
    let settings = Settings {
        params: vec![("setup-home".into(), "set".into())],
        seed: Some(7),
        faults: vec!["drop rc".parse().unwrap()],
        ..Settings::default()
    };
    let scenario = read_main(&folder, &settings).unwrap();
    let top = folder.path().display();
    let expected = [
        format!("setup2-line-4: {top}/a/b set"),
        format!("setup-line-4: {top}/a ${{here}}"),
        format!("line-4: {top}/a"),
    ];
    assert_eq!(commands(&scenario), expected);

    let alone = Source::from_text("scenario", &scenario.as_run);
    let again = crate::read(&alone, &Settings::default()).unwrap();
    let texts = |lines: &[String]| {
        Vec::from_iter(
            lines
                .iter()
                .map(|it| it.split_once(' ').unwrap().1.to_owned()),
        )
    };
    assert_eq!(texts(&commands(&again)), texts(&expected));
    assert_eq!((again.seed, again.faults.len()), (7, 1));
}

#[test]
fn a_setup_may_end_within_its_own_setup() {
    let scenario = read(&[
        ("main.toml", "setup = 'a.toml'\nstep = [{ peer = 'own' }]"),
        (
            "a.toml",
            "setup = 'b.toml'\nsetup_until = 'm'\nstep = [{ peer = 'no' }]",
        ),
        (
            "b.toml",
            "step = [{ peer = 'b' }, { peer = 'no', mark = 'm' }]",
        ),
    ]);
    assert_eq!(
        commands(&scenario.unwrap()),
        ["setup2-line-3: b", "line-4: own"]
    );
}

#[test]
fn an_error_points_into_the_file_that_has_it() {
    const MAIN: &str = "setup = 's.toml'\n";
    const VALID: &str = "step = [{ sleep = '1s' }]";
    for (main, setup, place, cause) in [
        (
            MAIN,
            "\nstep = [{ link = 'donw' }]",
            "s.toml:4:18",
            "`down`",
        ),
        (MAIN, "step = [{ peer = 'a ${b}' }]", "s.toml:3:23", "`b`"),
        (MAIN, "stepp = 1", "s.toml:3:1", "unknown key"),
        (MAIN, "step = [", "s.toml:3", "not TOML"),
        (MAIN, "setup_until = 'x'", "s.toml:3:15", "unknown mark"),
        (MAIN, "setup = './main.toml'", "s.toml:3:9", "a cycle"),
        (MAIN, "setup = 'gone.toml'", "s.toml:3:9", "cannot read"),
        ("setup = 'nvme-disc'", VALID, "main.toml:3:9", "`nvme-disk`"),
        ("setup = '.'", VALID, "main.toml:3:9", "cannot read"),
        (
            "setup = 's.toml'\nstep = [{ kill = 'x' }]",
            VALID,
            "main.toml:4:18",
            "unknown process",
        ),
    ] {
        let error = read(&[("main.toml", main), ("s.toml", setup)]).unwrap_err();
        assert!(error.contains(place) && error.contains(cause), "{error}");
    }
}

#[test]
fn the_chain_and_its_size_have_limits() {
    let chain = |setups: usize, body: &str| {
        let folder = folder_with(&[("main.toml", "setup = '1.toml'")]);
        for depth in 1..=setups {
            let next = (depth < setups).then(|| format!("setup = '{}.toml'\n", depth + 1));
            let text = format!("{HEAD}{}{body}", next.unwrap_or_default());
            fs::write(folder.path().join(format!("{depth}.toml")), text).unwrap();
        }
        read_main(&folder, &Settings::default())
    };
    let step = "[[step]]\nsleep = '1s'\n";
    assert_eq!(chain(4, step).unwrap().steps.len(), 4);
    assert!(chain(5, step).unwrap_err().contains("over 4 set-ups"));
    let long = format!("{step}say = '{}'", "x".repeat(600_000));
    assert!(chain(2, &long).unwrap_err().contains("over 1 MiB together"));
    let many = format!("services = [{}]\n{step}", "'rping',".repeat(5001));
    assert!(chain(2, &many).unwrap_err().contains("entries of lists"));
}

#[test]
fn a_text_that_is_in_no_file_reads_no_file() {
    let folder = folder_with(&[("s.toml", "step = [{ sleep = '1s' }]")]);
    let text = format!("{HEAD}setup = '{}/s.toml'", folder.path().display());
    let source = Source::from_text("text", &text).with_library(library::bundled);
    let error = source.document().unwrap_err().to_string();
    assert!(error.contains("cannot name a file"), "{error}");
}
