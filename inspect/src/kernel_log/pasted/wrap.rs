//! Joins a line that a terminal or a mail program broke in two.
//!
//! Two lines are joined only if a token or a title then spans the break. So a line that is complete
//! by itself is never joined to the previous one.

use super::context::LogPrefix;
use super::lines::MAX_LINE;
use crate::kernel_log::stamp;
use crate::kernel_log::token::{self, Token, TokenMatch};

/// Terminals and mail programs do not wrap at fewer columns than this.
const MIN_WRAP_WIDTH: usize = 40;

/// The joined line, if `rest` continues `start`.
pub(super) fn join(start: &str, rest: &str, context: &LogPrefix) -> Option<String> {
    let may_be_wrapped = start.len() >= MIN_WRAP_WIDTH;
    if start.len() + rest.len() > MAX_LINE {
        return None;
    }
    // The soft line break of quoted-printable.
    if let Some(start) = start.strip_suffix('=')
        && may_be_wrapped
        && !start.ends_with(['=', ' '])
        && !stamp::has_timestamp(rest)
        && !context.has_prefix(rest)
    {
        return Some(format!("{start}{rest}"));
    }
    if have_same_prefix(start, rest) || context.has_prefix(rest) {
        return None;
    }
    let right = stamp::split(rest)
        .next()
        .filter(|it| !it.trim().is_empty())?;
    let left = stamp::split(start).last()?;
    let (before, after) = (token::scan(left.trim_end()), token::scan(right.trim_end()));
    let (last, first) = (before.last(), after.first());
    if first.is_some_and(|it| matches!(it.token, Token::Headline(_))) {
        return None;
    }
    // A terminal breaks a line anywhere, and a mail program at a space, which it drops.
    let join_directly = || format!("{start}{rest}");
    let join_with_space = || format!("{} {}", start.trim_end(), rest.trim_start());
    let ends_in_title = last.is_some_and(|it| matches!(it.token, Token::Headline(_)));
    let is_function = |it: &TokenMatch| it.span.start == 0 && matches!(it.token, Token::Frame(_));
    let lacks_function = [" in", " at"]
        .iter()
        .any(|it| left.trim_end().ends_with(it));
    if ends_in_title && lacks_function && first.is_some_and(is_function) {
        return Some(join_with_space());
    }
    if let Some(TokenMatch {
        token: Token::Workqueue(work),
        span,
    }) = last
        && span.end == left.trim_end().len()
    {
        let continues_work = first.is_none() && right.split(" [").next().is_some_and(is_symbol);
        return continues_work.then(|| {
            if work.contains(' ') {
                join_directly()
            } else {
                join_with_space()
            }
        });
    }
    let may_split_anywhere = |token: &Token, lead: &str| match token {
        // The tail of a split name also parses as a frame, so the first line must look wrapped.
        Token::Frame(_) if first.is_some() => may_be_wrapped && context.is_certain_prefix(lead, ""),
        Token::Ignored | Token::NextIsGuess | Token::ReportEnd => false,
        Token::Task(_) | Token::Cpu(_) => may_be_wrapped && first.is_none(),
        _ => true,
    };
    if token_spans_break(left, right, last, may_split_anywhere) {
        return Some(join_directly());
    }
    let may_split_at_space = |token: &Token, _: &str| match token {
        Token::Headline(_) | Token::Running(_) | Token::TraceStart => true,
        Token::Task(_) | Token::Cpu(_) | Token::Frame(_) => first.is_none(),
        _ => false,
    };
    let (left, right) = (left.trim_end(), &format!(" {}", right.trim_start()));
    token_spans_break(left, right, last, may_split_at_space).then(join_with_space)
}

/// Whether joining creates a token that spans the break, and `accepts` approves that token and the
/// text before it. `last` is the last token of the first line alone.
fn token_spans_break(
    left: &str,
    right: &str,
    last: Option<&TokenMatch>,
    accepts: impl Fn(&Token, &str) -> bool,
) -> bool {
    let (joined, break_at) = (format!("{left}{right}"), left.len());
    let is_new = |found: &TokenMatch| {
        last.is_none_or(|last| match (&last.token, &found.token) {
            _ if last.span.end <= found.span.start => true,
            // `BUG: unable to` parses as a warning, and is an oops once its next words are joined.
            (Token::Headline(old), Token::Headline(new)) => {
                (old.kind, old.live) != (new.kind, new.live)
            }
            _ => false,
        })
    };
    token::scan(joined.trim_end()).iter().any(|found| {
        let lead = joined.get(last.map_or(0, |it| it.span.end)..found.span.start);
        (found.span.start + 1..found.span.end).contains(&break_at)
            && is_new(found)
            && accepts(&found.token, lead.unwrap_or_default())
    })
}

/// Whether the lines seem to have the same prefix: their first six bytes differ only in digits.
fn have_same_prefix(a: &str, b: &str) -> bool {
    let alike = |(a, b): &(u8, u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
    a.bytes().zip(b.bytes()).take(6).filter(alike).count() == 6
}

fn is_symbol(text: &str) -> bool {
    let is_part = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
    text.trim().chars().all(is_part)
}
