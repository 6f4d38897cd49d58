//! Takes out of the gateway what no visitor needs to download.

use std::ops::Range;

use walrus::ir::{Call, Instr, InstrSeq, Unreachable, Value, VisitorMut, dfs_pre_order_mut};
use walrus::{ConstExpr, DataKind, FunctionId, Module};

/// In WebAssembly a panic prints nothing, and only traps. So these parts of a name mark functions that can just trap.
const PANICS: [&str; 8] = [
    "::panicking::",
    "::cell::panic_",
    "::unwrap_failed",
    "::expect_failed",
    "::assert_failed",
    "::slice_error_fail",
    "::slice_index_fail",
    "::len_mismatch_fail",
];

/// Only panics and serde's errors use these formatters, and the gateway shows neither. They are made to write nothing.
const FORMATTERS: [&str; 5] = [
    "<f64 as core::fmt::Display>::fmt",
    "<str as core::fmt::Debug>::fmt",
    "<&str as core::fmt::Debug>::fmt",
    "<char as core::fmt::Debug>::fmt",
    "<serde_core::de::Unexpected as core::fmt::Display>::fmt",
];

/// Changes the module, and returns its glue to match.
pub fn shrink(module: &mut Module, glue: &str) -> String {
    trap_in_place_of_panics(module);
    blank_panic_locations(module);
    silence_formatters(module);
    walrus::passes::gc::run(module);
    shorten_imports(module, strip_comments(glue))
}

fn trap_in_place_of_panics(module: &mut Module) {
    let mut visitor = PanicCalls(functions_named(module, &PANICS));
    for (_, function) in module.funcs.iter_local_mut() {
        dfs_pre_order_mut(&mut visitor, function, function.entry_block());
    }
}

struct PanicCalls(Vec<FunctionId>);

impl VisitorMut for PanicCalls {
    fn start_instr_seq_mut(&mut self, sequence: &mut InstrSeq) {
        let is_panic = |instruction: &Instr| matches!(instruction, Instr::Call(Call { func }) if self.0.contains(func));
        let Some(call) = sequence.iter().position(|(instruction, _)| is_panic(instruction)) else { return };
        let is_argument = |instruction: &Instr| matches!(instruction, Instr::Const(_) | Instr::LocalGet(_));
        let arguments = sequence[..call].iter().rev().take_while(|(instruction, _)| is_argument(instruction)).count();
        sequence.truncate(call - arguments);
        sequence.push((Instr::Unreachable(Unreachable {}), Default::default()));
    }
}

/// With no panic left to print them, the places in the source are dead data. Zeros compress to almost nothing.
fn blank_panic_locations(module: &mut Module) {
    for id in module.data.iter().map(|segment| segment.id()).collect::<Vec<_>>() {
        let segment = module.data.get_mut(id);
        let DataKind::Active { offset: ConstExpr::Value(Value::I32(base)), .. } = segment.kind else { continue };
        let records = (0..segment.value.len()).filter(|at| (base as usize + at).is_multiple_of(4));
        let dead: Vec<_> = records.filter_map(|at| location_at(&segment.value, base as usize, at)).flatten().collect();
        for bytes in dead {
            segment.value[bytes].fill(0);
        }
    }
}

/// The bytes of a `panic::Location` and of its file's name. It is four words: the name's address and length, a line
/// and a column. `base` is the address of `data`.
fn location_at(data: &[u8], base: usize, at: usize) -> Option<[Range<usize>; 2]> {
    let record = at..at + 16;
    let (words, _) = data.get(record.clone())?.as_chunks();
    let start = (u32::from_le_bytes(words[0]) as usize).checked_sub(base)?;
    let name = start..start + u32::from_le_bytes(words[1]) as usize;
    let text = data.get(name.clone())?;
    (text.ends_with(b".rs") && text.iter().all(u8::is_ascii_graphic)).then_some([record, name])
}

fn silence_formatters(module: &mut Module) {
    for id in functions_named(module, &FORMATTERS) {
        let mut body = module.funcs.get_mut(id).kind.unwrap_local_mut().builder_mut().func_body();
        body.instrs_mut().clear();
        // This is `Ok(())`.
        body.i32_const(0);
    }
}

fn functions_named(module: &Module, parts: &[&str]) -> Vec<FunctionId> {
    let is_named = |name: &str| parts.iter().any(|part| without_hashes(name).contains(part));
    module.funcs.iter().filter(|function| function.name.as_deref().is_some_and(is_named)).map(|one| one.id()).collect()
}

/// A demangled name may follow each crate with its hash, as in `core[1a2b]::fmt`.
fn without_hashes(name: &str) -> String {
    name.split(['[', ']']).step_by(2).collect()
}

/// Each import's name ends in a hash, which does not compress.
fn shorten_imports(module: &mut Module, mut glue: String) -> String {
    for (index, import) in module.imports.iter_mut().filter(|import| import.name.starts_with("__wbg_")).enumerate() {
        let name = format!("_{index}");
        glue = glue.replace(&import.name, &name);
        import.name = name;
    }
    glue
}

fn strip_comments(glue: &str) -> String {
    let is_code = |line: &&str| !line.is_empty() && !["/**", "*", "//"].iter().any(|start| line.starts_with(start));
    glue.lines().map(str::trim).filter(is_code).collect::<Vec<_>>().join("\n")
}
