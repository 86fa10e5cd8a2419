//! Reads a text file of the user's, however it was saved.

use std::char::REPLACEMENT_CHARACTER;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};

use super::format_size;

/// How long a FIFO may be without a writer. One that has a writer may take any time.
const WRITER_PATIENCE: Timespec = Timespec { tv_sec: 3, tv_nsec: 0 };
const MAX_JSON_CONTAINERS: usize = 1 << 19;
const MAX_JSON_VALUES: usize = 1 << 22;

/// Takes UTF-8, and UTF-16 with its byte-order mark. Every line of the result ends in `\n`.
pub(super) fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    let bytes = read_bytes(path, max_bytes, &WRITER_PATIENCE)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(offset) =
        text.find(|it| it == '\0' || (is_malformed && it == REPLACEMENT_CHARACTER))
    {
        let line = line_at(text.as_bytes(), offset);
        bail!("line {line} is not UTF-8 text; save the file as UTF-8, and uncompressed");
    }
    Ok(text)
}

/// The same for JSON. Parsed, a file of tiny values could take a hundred times its size.
pub(crate) fn read_json_text(path: &Path, max_bytes: u64) -> Result<String> {
    let text = read_text(path, max_bytes)?;
    // Marks within strings count too, which matters little this far above real use.
    let count = |mark: char| text.matches(mark).count();
    ensure!(
        count('{') + count('[') <= MAX_JSON_CONTAINERS && count(',') < MAX_JSON_VALUES,
        "it has more than {MAX_JSON_CONTAINERS} objects and arrays, or {MAX_JSON_VALUES} values"
    );
    Ok(text)
}

/// The number of the line that holds byte `offset`.
pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text[..offset.min(text.len())].iter().filter(|&&byte| byte == b'\n').count()
}

fn read_bytes(path: &Path, max_bytes: u64, patience: &Timespec) -> Result<Vec<u8>> {
    // A blocking open would wait for ever for a FIFO's writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let kind = file.metadata()?.file_type();
    ensure!(!kind.is_dir(), "it is a directory; name a file in it");
    let is_silent =
        kind.is_fifo() && poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(patience)) != Ok(1);
    fcntl_setfl(&file, OFlags::empty())?;

    let mut bytes = Vec::new();
    file.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure!(!(is_silent && bytes.is_empty()), "it is a FIFO that nothing writes to");
    ensure!(bytes.len() as u64 <= max_bytes, "it is larger than {}", format_size(max_bytes));
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    use proptest::prelude::*;
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        read_text(file.path(), 1000)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::plan::seeded() })]

        #[test]
        fn text_is_the_same_however_it_was_saved(
            text in "[ -~][ -~\né語😀]{0,30}",
            mark in "\u{feff}?",
            line_end in "\r?\n|\r",
        ) {
            let saved = text.replace('\n', &line_end);
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                let bytes = Vec::from_iter(format!("\u{feff}{saved}").encode_utf16().flat_map(unit));
                prop_assert_eq!(&read(&bytes).unwrap(), &text);
            }
            prop_assert_eq!(read((mark + &saved).as_bytes()).unwrap(), text);
        }
    }

    #[test]
    fn what_is_no_text_is_refused_with_the_cause() {
        let at = |path: &str| read_text(Path::new(path), 1024);
        for (outcome, expected) in [
            (read(b"a = 1\r\n# caf\xe9"), "line 2 is not UTF-8"),
            (read(b"\xff\xfea\0b"), "line 1 is not UTF-8"),
            (read(b"\xff\xfe\0\0a\0\0\0"), "line 1 is not UTF-8"),
            (read(b"\x7fELF\x02\0"), "line 1 is not UTF-8"),
            (read(b"a\0=\0"), "save the file as UTF-8"),
            (read(b"\x1f\x8b\x08\0"), "uncompressed"),
            (read(&[b' '; 1001]), "larger than 1000 B"),
            (at("/dev/zero"), "larger than 1 KiB"),
            (at("/"), "it is a directory"),
        ] {
            let message = outcome.expect_err(expected).to_string();
            assert!(message.contains(expected), "{message}");
        }
        assert_eq!(read(&[b' '; 1000]).unwrap().len(), 1000);
    }

    #[test]
    fn json_that_would_swell_in_memory_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (mark, most) in [("{", MAX_JSON_CONTAINERS), (",", MAX_JSON_VALUES - 1)] {
            for count in [most, most + 1] {
                std::fs::write(&file, mark.repeat(count)).unwrap();
                assert_eq!(read_json_text(file.path(), 1 << 30).is_ok(), count == most);
            }
        }
    }

    #[test]
    fn a_pipe_is_waited_for_only_while_it_has_a_writer() {
        let read = |path: &Path| read_bytes(path, 10, &Timespec::default());
        let directory = tempfile::tempdir().unwrap();
        let fifo = directory.path().join("fifo");
        mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        assert!(read(&fifo).unwrap_err().to_string().contains("nothing writes"));

        let (reader, mut writer) = std::io::pipe().unwrap();
        std::thread::spawn(move || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            writer.write_all(b"late")
        });
        assert_eq!(read(format!("/dev/fd/{}", reader.as_raw_fd()).as_ref()).unwrap(), b"late");
    }
}
