//! What the doctor has found, in the order that a browser would meet it.

use std::fmt;

#[derive(Default)]
pub struct Report {
    findings: Vec<(Grade, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Grade {
    Good,
    Note,
    Defeat,
}

/// What is wrong, and how to mend it.
pub type Problem = String;

impl Report {
    pub fn is_defeated(&self) -> bool {
        self.findings.iter().any(|(grade, _)| *grade == Grade::Defeat)
    }

    pub(super) fn note(&mut self, text: impl Into<String>) {
        self.findings.push((Grade::Note, text.into()));
    }

    /// Writes `good` or the problem, and gives what the check found.
    pub(super) fn judge<T>(&mut self, good: impl Into<String>, check: Result<T, Problem>) -> Option<T> {
        match check {
            Ok(found) => {
                self.findings.push((Grade::Good, good.into()));
                Some(found)
            }
            Err(problem) => {
                self.findings.push((Grade::Defeat, problem));
                None
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (grade, text) in &self.findings {
            let label = match grade {
                Grade::Good => "ok",
                Grade::Note => "note",
                Grade::Defeat => "PROBLEM",
            };
            // Some of the text is a stranger's, and it goes to a terminal.
            writeln!(out, "{label:<8} {}", text.replace(char::is_control, " "))?;
        }
        Ok(())
    }
}
