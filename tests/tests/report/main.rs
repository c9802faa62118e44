//! `report.html` in a real browser, and `rockfall inspect` on a run folder.

mod browser;
mod fabric;
mod folder;
mod guest;
mod pages;
mod size;

use rockfall_tests::work_dir::WorkDir;

use browser::Browser;

/// If not escaped, this markup ends any text, attribute, `title` or `pre`, and runs or fetches
/// something.
const HOSTILE_MARKUP: &str =
    r#""></title></pre></svg><script>document.body.remove()</script><img src=x>&lt;"#;

/// How many captured Ethernet frames the arrows of the open page stand for.
fn frames_drawn(browser: &mut Browser) -> u64 {
    let count = |title: &String| {
        let times = title.split_once('×').map_or("1", |(_, times)| times);
        times.replace(',', "").parse::<u64>().unwrap()
    };
    browser.texts(".arrow b").iter().map(count).sum()
}
