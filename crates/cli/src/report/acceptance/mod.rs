//! The result of a check, as the terminal shows it.

mod matrix;
mod tables;

pub(super) use self::matrix::{Matrix, median};
pub(super) use self::tables::Table;
use super::text::{WIDTH, paragraph};
use super::{figure, grid, indented, time_of};
use crate::result::acceptance::{Acceptance, Edge, Member};
use crate::result::{Finding, Status};

pub(crate) fn report(result: &Acceptance) -> String {
    let mut sections = vec![heading(result)];
    sections.extend(Matrix::all(result).iter().map(matrix));
    let table = |it: &Table| format!("{}\n{}", it.title, grid(&it.lines, 1, 2));
    sections.extend(Table::all(result).iter().map(table));
    sections.extend((1..).zip(&result.findings).map(finding));
    sections.push(paragraph(&verdict(result)));
    sections.join("\n")
}

fn heading(result: &Acceptance) -> String {
    let mut text = paragraph(&title(result));
    text.extend(gaps(result).map(paragraph));
    if has_no_gpu(result) {
        let remarks = result.hosts.iter().take(1).flat_map(|host| &host.remarks);
        text.extend(remarks.map(|remark| indented("  ", remark)));
    }
    text
}

fn has_no_gpu(result: &Acceptance) -> bool {
    !result.hosts.is_empty() && result.hosts.iter().all(|host| host.devices.is_empty())
}

/// What a pass would say nothing about.
pub(super) fn gaps(result: &Acceptance) -> impl Iterator<Item = &'static str> {
    let is_one_host = matches!(&result.hosts[..], [_, others @ ..]
        if !others.is_empty() && others.iter().all(|it| it.shares_host_with.is_some()));
    let network = is_one_host.then_some("All processes are on one host, so no NIC is checked.");
    let gpus = has_no_gpu(result).then_some("No GPU was found, so only host memory is checked.");
    network.into_iter().chain(gpus)
}

pub(super) fn title(result: &Acceptance) -> String {
    match &Member::names(&result.hosts)[..] {
        [only] => format!("Check of {only}"),
        all => format!("Check of {} hosts", all.len()),
    }
}

pub(super) fn verdict(result: &Acceptance) -> String {
    let count = |count: usize, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    let (links, findings) =
        (count(result.links.len(), "link"), count(result.findings.len(), "finding"));
    let failed = result.links.iter().filter(|link| !link.passed).count();
    match (result.passed, result.status) {
        (true, _) => format!("PASSED: {links} measured and verified."),
        (_, Status::Complete) => {
            format!("FAILED: {findings}, and {failed} of {links} did not pass.")
        }
        _ => format!("UNFINISHED: {links} measured, with {findings} so far."),
    }
}

/// The typical link of a matrix, and its routes.
pub(super) fn typical(matrix: &Matrix) -> String {
    let Some(speed) = median(matrix.links().filter_map(|link| link.bandwidth_gb_s)) else {
        return "No link has a figure.".into();
    };
    let latency = median(matrix.links().filter_map(|link| link.latency_us)).unwrap_or_default();
    let routes =
        std::collections::BTreeSet::from_iter(matrix.links().filter_map(|it| it.route.as_deref()));
    let routes = Vec::from_iter(routes).join("; ");
    format!(
        "The median is {} GB/s, and {} for a small write, by {routes}.",
        figure(speed),
        time_of(latency)
    )
}

/// With figures if they fit, and else with a character for each link.
fn matrix(matrix: &Matrix) -> String {
    let figures = with_figures(matrix);
    let (body, legend) = match figures.lines().all(|line| line.chars().count() <= WIDTH) {
        true => (figures, "A link with ! did not pass, and one with X has no figure."),
        false => (
            with_marks(matrix),
            "A dot passed. A digit is a slow link, in tenths of its like; ! has another fault, and X no figure.",
        ),
    };
    let legend = if matrix.links().all(|link| link.passed) { "" } else { legend };
    let title = paragraph(&format!("{}, in GB/s from each row to each column", matrix.title));
    title + &body + &indented("  ", &format!("{} {legend}", typical(matrix)))
}

fn with_figures(matrix: &Matrix) -> String {
    let cell = |link: Option<&Edge>| match link {
        None => "- ".into(),
        Some(Edge { bandwidth_gb_s: None, .. }) => "X ".into(),
        Some(link) => figure(link.bandwidth_gb_s) + if link.passed { " " } else { "!" },
    };
    let count = matrix.labels.len();
    let lines = |label: &dyn Fn(usize) -> String, heading: &dyn Fn(usize) -> String| {
        let headings = [String::new()].into_iter().chain((0..count).map(|to| heading(to) + " "));
        let line = |from| {
            [label(from)]
                .into_iter()
                .chain((0..count).map(|to| cell(matrix.at(from, to))))
                .collect()
        };
        grid(&Vec::from_iter([headings.collect()].into_iter().chain((0..count).map(line))), 1, 1)
    };
    let name = |index: usize| matrix.labels[index].clone();
    match lines(&name, &name) {
        text if text.lines().all(|line| line.chars().count() <= WIDTH) => text,
        _ => lines(&|from| format!("{from:>2} {}", name(from)), &|to| to.to_string()),
    }
}

fn with_marks(matrix: &Matrix) -> String {
    let mark = |link: Option<&Edge>| match link {
        None => ' ',
        Some(Edge { passed: true, .. }) => '.',
        Some(Edge { bandwidth_gb_s: None, .. }) => 'X',
        Some(link) => {
            let tenths =
                link.bandwidth_gb_s.zip(link.like_gb_s).map(|(own, like)| 10.0 * own / like);
            tenths.and_then(|it| char::from_digit(it.round() as u32, 9)).unwrap_or('!')
        }
    };
    let (count, digits) = (matrix.labels.len(), matrix.labels.len().to_string().len());
    // The columns' numbers read downwards.
    let heading = |place: usize| {
        let digit = |to| format!("{to:>digits$}")[place..=place].to_owned();
        vec![
            String::new(),
            (0..count).map(digit).collect(),
            if place + 1 == digits { "Median".into() } else { String::new() },
        ]
    };
    let line = |from: usize| {
        let links = || (0..count).map(|to| matrix.at(from, to));
        let speed = figure(median(links().filter_map(|link| link?.bandwidth_gb_s)));
        (
            format!("{from:>digits$} {}", matrix.labels[from]),
            links().map(mark).collect::<String>(),
            speed,
        )
    };
    let lines = (0..count).map(line).map(|(label, marks, speed)| vec![label, marks, speed]);
    grid(&Vec::from_iter((0..digits).map(heading).chain(lines)), 2, 1)
}

fn finding((number, Finding { summary, evidence, remedy }): (usize, &Finding)) -> String {
    indented(&format!("{number}. "), summary)
        + &indented("   Evidence: ", evidence)
        + &indented("   Remedy:   ", remedy)
}
