//! Links between pages resolve, and the page on commands has everything that `--help` has.

use rockfall_tests::command::run;

use crate::page::{Page, checkout};

fn pages() -> Vec<Page> {
    let files = checkout().join("docs").read_dir().unwrap();
    let paths = files.map(|file| file.unwrap().path());
    let docs = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    docs.chain(["README.md".into()]).map(Page::read).collect()
}

/// The anchors that GitHub gives the page's headings.
fn anchors(page: &Page) -> Vec<String> {
    let lines = page.prose().flat_map(str::lines);
    let headings = lines.filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        String::from_iter(words.chars().filter(is_kept)).replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_relative_link_has_its_file_and_anchor() {
    for page in pages() {
        let links = page.prose().flat_map(|text| text.split("](").skip(1));
        let targets = links.map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let path = match file {
                "" => page.path.clone(),
                _ => page.path.with_file_name(file),
            };
            let resolves = path.exists()
                && (anchor.is_empty() || anchors(&Page::read(path)).iter().any(|it| it == anchor));
            assert!(resolves, "{} links to {target}", page.path.display());
        }
    }
}

#[test]
fn the_readme_links_every_page() {
    let readme = Page::read("README.md");
    for page in pages().iter().filter(|page| page.path != readme.path) {
        let name = page.path.file_name().unwrap().display();
        assert!(readme.text.contains(&format!("(docs/{name}")), "{name}");
    }
}

/// The command and each subcommand under it: the words that name each one, and its `-h` text.
pub(crate) fn help_texts(command: &[&str]) -> Vec<(Vec<String>, String)> {
    let help = run([command, &["-h"]].concat()).exited(0).stdout;
    let listing = help.split("Commands:\n").nth(1).unwrap_or_default();
    let names = listing.lines().take_while(|line| !line.is_empty());
    let names = names.filter_map(|line| line.split_whitespace().next());
    let below = names.filter(|name| *name != "help");
    let mut all = Vec::from_iter(below.flat_map(|name| help_texts(&[command, &[name]].concat())));
    all.push((command.iter().map(|&word| word.into()).collect(), help));
    all
}

#[test]
fn the_commands_page_has_every_command_and_flag() {
    let page = Page::read("docs/commands.md").text;
    let words = Vec::from_iter(page.split(|c: char| !c.is_alphanumeric() && c != '-'));
    let helps = help_texts(&[]);
    assert!(helps.len() > 20);
    for (command, help) in helps {
        let first_words = help.lines().filter_map(|it| it.split_whitespace().next());
        let flags = first_words.filter(|word| word.starts_with("--"));
        for word in flags.chain(command.iter().map(String::as_str)) {
            assert!(words.contains(&word), "{word}, of {command:?}");
        }
    }
}
