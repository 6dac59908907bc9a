//! The text of a PDF. The parser panics on many real files and has no limits of its own, so it runs in a worker process.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use demiurge_worker::{Failure, Job, Outcome};
use pdf_extract::{Document, PlainTextOutput, output_doc_page};
use tokio::sync::Semaphore;

use crate::native;

/// No further page is begun past either of these, so that a long document still gives its start.
const MOST_TEXT_BYTES: usize = 4 << 20;
const MOST_TIME: Duration = Duration::from_secs(10);

/// Turns a PDF into its text.
pub static PDF_READER: Job = Job {
    argument: "--read-pdf",
    cpu_seconds: 15,
    memory_bytes: 512 << 20,
    output_bytes: 2 * MOST_TEXT_BYTES as u64,
    work: extract,
};

/// So that many senders' files together cannot take all of the machine's memory.
static WORKERS: Semaphore = Semaphore::const_new(2);

/// The error completes "The file cannot be read: …".
pub(super) async fn text(pdf: Vec<u8>) -> Result<String, String> {
    let place = WORKERS.acquire().await;
    let reading = tokio::task::spawn_blocking(move || {
        let _place = place;
        PDF_READER.run(&pdf)
    });
    match reading.await.map_err(|stopped| stopped.to_string())? {
        Ok(text) => Ok(String::from_utf8_lossy(&text).into_owned()),
        Err(Failure::Stopped(_)) => Err(format!(
            "the PDF is damaged, or needs more than the limits of {} s of processor time and {} MiB of memory",
            PDF_READER.cpu_seconds,
            PDF_READER.memory_bytes >> 20
        )),
        Err(failure) => Err(failure.to_string()),
    }
}

fn extract(pdf: &[u8]) -> Outcome {
    native::give_up_access()?;
    // Nobody reads standard error until the end, so a report for each page could fill its pipe.
    std::panic::set_hook(Box::new(|_| {}));
    let started = Instant::now();
    // This also decrypts a file whose password is empty, as it is in one that only forbids printing or copying.
    let document = Document::load_mem(pdf).map_err(|error| format!("the PDF is damaged ({error})"))?;
    if document.is_encrypted() {
        return Err("the PDF needs a password".into());
    }
    let pages = document.get_pages();
    let (count, mut text, mut has_words) = (pages.len(), String::new(), false);
    for number in pages.into_keys() {
        if text.len() >= MOST_TEXT_BYTES || (number > 1 && started.elapsed() > MOST_TIME) {
            text += &format!("[The pages from {number} to {count} were not read: the PDF is over the limits.]\n");
            return Ok(text.into());
        }
        let words = page(&document, number);
        has_words |= words.as_ref().is_some_and(|words| !words.is_empty());
        let words = words.as_deref().unwrap_or("[This page could not be read.]");
        let kept = &words[..words.floor_char_boundary(MOST_TEXT_BYTES - text.len())];
        let cut = if kept.len() < words.len() { "\n[The rest of this page is over the limit.]" } else { "" };
        text += &format!("[Page {number} of {count}]\n{kept}{cut}\n\n");
    }
    if !has_words {
        return Err("no text was found in the PDF, which may be a scan, or damaged".into());
    }
    Ok(text.into())
}

/// Where pdf-extract gives up on a page, the simpler reader of the library under it often still finds the words.
fn page(document: &Document, number: u32) -> Option<String> {
    let laid_out = || {
        let mut text = String::new();
        output_doc_page(document, &mut PlainTextOutput::new(&mut text), number).ok()?;
        Some(text)
    };
    let attempt = |read: &dyn Fn() -> Option<String>| catch_unwind(AssertUnwindSafe(read)).ok().flatten();
    let mut text = attempt(&laid_out).or_else(|| attempt(&|| document.extract_text(&[number]).ok()))?;
    text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    Some(text.trim().to_owned())
}
