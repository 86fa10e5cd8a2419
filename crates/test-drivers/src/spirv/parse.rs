//! Reads a module's entry point. The numbers are those of the SPIR-V specification.

use std::ffi::CStr;

use super::{Id, Instruction, Kernel};

const MAGIC: usize = 0x0723_0203;
const HEADER_WORDS: usize = 5;

const EXT_INST: usize = 12;
const ENTRY_POINT: usize = 15;
const TYPE_BOOL: usize = 20;
const TYPE_INT: usize = 21;
const TYPE_VECTOR: usize = 23;
const TYPE_POINTER: usize = 32;
const CONSTANT: usize = 43;
const FUNCTION: usize = 54;
const FUNCTION_PARAMETER: usize = 55;
const FUNCTION_END: usize = 56;
const LOAD: usize = 61;
const STORE: usize = 62;
const DECORATE: usize = 71;
const COMPOSITE_EXTRACT: usize = 81;
const U_CONVERT: usize = 113;
const CONVERT_U_TO_PTR: usize = 120;
const SELECT: usize = 169;
const PHI: usize = 245;
const LABEL: usize = 248;
const BRANCH: usize = 249;
const BRANCH_CONDITIONAL: usize = 250;
const RETURN: usize = 253;

const BUILT_IN: usize = 11;
const WORKGROUP_ID: usize = 26;
const LOCAL_INVOCATION_ID: usize = 27;
const OPENCL_U_MIN: usize = 159;

fn operator(opcode: usize) -> Option<fn(u64, u64) -> u64> {
    Some(match opcode {
        128 => u64::wrapping_add,
        130 => u64::wrapping_sub,
        132 => u64::wrapping_mul,
        134 => |a, b| a / b,
        167 | 199 => |a, b| a & b,
        170 => |a, b| (a == b).into(),
        171 => |a, b| (a != b).into(),
        172 => |a, b| (a > b).into(),
        176 => |a, b| (a < b).into(),
        194 => |a, b| a >> b,
        196 => |a, b| a << b,
        197 => |a, b| a | b,
        198 => |a, b| a ^ b,
        _ => return None,
    })
}

#[derive(Default)]
struct Parser {
    kernel: Kernel,
    /// The width of each type, and of each value.
    bits: Vec<usize>,
    entry_point: Id,
    function: Option<Id>,
    label: Id,
}

impl Kernel {
    pub(crate) fn parse(module: &[u8]) -> Result<Self, String> {
        let words = module.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word) as usize);
        let words = Vec::from_iter(words);
        let Some((&[MAGIC, _, _, ids, _], mut rest)) = words.split_first_chunk::<HEADER_WORDS>()
        else {
            return Err("it is not SPIR-V".into());
        };
        let kernel =
            Self { slots: vec![0; ids], labels: vec![(0, Vec::new()); ids], ..Self::default() };
        let mut parser = Parser { kernel, bits: vec![0; ids], ..Parser::default() };
        while let [first, ..] = rest {
            let instruction = rest.split_off(..(first >> 16).max(1)).ok_or("it is cut short")?;
            match (first & 0xffff, &instruction[1..]) {
                (FUNCTION, &[_, id, ..]) => parser.function = Some(id),
                (FUNCTION_END, _) => parser.function = None,
                (opcode, operands) if parser.function.is_none() => parser.declare(opcode, operands),
                (opcode, operands) if parser.function == Some(parser.entry_point) => {
                    parser.translate(opcode, operands)?;
                }
                _ => {}
            }
        }
        Ok(parser.kernel)
    }
}

impl Parser {
    /// What is left out here means nothing to a run, or is zero. `spirv-val` checks it.
    fn declare(&mut self, opcode: usize, operands: &[usize]) {
        match (opcode, operands) {
            (ENTRY_POINT, [_, id, name @ ..]) => {
                let name =
                    Vec::from_iter(name.iter().flat_map(|&word| (word as u32).to_le_bytes()));
                let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
                (self.entry_point, self.kernel.name) = (*id, name.to_string_lossy().into());
            }
            (DECORATE, &[id, BUILT_IN, WORKGROUP_ID]) => self.kernel.group_id = id,
            (DECORATE, &[id, BUILT_IN, LOCAL_INVOCATION_ID]) => self.kernel.local_id = id,
            (TYPE_BOOL, &[id]) => self.bits[id] = 1,
            (TYPE_INT, &[id, bits, _]) => self.bits[id] = bits,
            (TYPE_VECTOR, &[id, element, count]) => self.bits[id] = self.bits[element] * count,
            (TYPE_POINTER, &[id, ..]) => self.bits[id] = 64,
            (CONSTANT, [_, id, words @ ..]) => {
                self.kernel.slots[*id] =
                    words.iter().rfold(0, |high, &word| high << 32 | word as u128);
            }
            _ => {}
        }
    }

    fn translate(&mut self, opcode: usize, operands: &[usize]) -> Result<(), String> {
        let Self { kernel, bits, label, .. } = self;
        let compute = |operator, kind: Id, to, from| {
            let mask = u64::MAX >> 64usize.saturating_sub(bits[kind]);
            Instruction::Compute { operator, mask, to, from }
        };
        let same: fn(u64, u64) -> u64 = |value, _| value;
        let instruction = match (opcode, operands) {
            (FUNCTION_PARAMETER, &[kind, id]) => {
                kernel.parameters.push((id, bits[kind] / 8));
                return Ok(());
            }
            (LABEL, &[id]) => {
                (*label, kernel.labels[id].0) = (id, kernel.code.len());
                return Ok(());
            }
            (PHI, [_, id, sources @ ..]) => {
                let sources = sources.as_chunks().0.iter().map(|&[value, from]| (value, from));
                kernel.labels[*label].1.push((*id, sources.collect()));
                return Ok(());
            }
            // Of a built-in vector, a slot holds the first element.
            (LOAD, &[kind, to, from, ..]) if [kernel.group_id, kernel.local_id].contains(&from) => {
                compute(same, kind, to, [from; 2])
            }
            (COMPOSITE_EXTRACT, &[kind, to, from, 0])
            | (U_CONVERT | CONVERT_U_TO_PTR, &[kind, to, from]) => {
                compute(same, kind, to, [from; 2])
            }
            (EXT_INST, &[kind, to, _, OPENCL_U_MIN, a, b]) => compute(u64::min, kind, to, [a, b]),
            (SELECT, &[_, to, condition, a, b]) => {
                Instruction::Select { to, condition, from: [a, b] }
            }
            (LOAD, &[kind, to, address, ..]) => {
                bits[to] = bits[kind];
                Instruction::Load { to, address, bytes: bits[kind] / 8 }
            }
            // The kernel stores only what it has loaded.
            (STORE, &[address, from, ..]) if bits[from] > 0 => {
                Instruction::Store { from, address, bytes: bits[from] / 8 }
            }
            (BRANCH, &[to]) => {
                Instruction::Branch { within: *label, condition: 0, labels: [to; 2] }
            }
            (BRANCH_CONDITIONAL, &[condition, a, b, ..]) => {
                Instruction::Branch { within: *label, condition, labels: [a, b] }
            }
            (RETURN, _) => Instruction::Return,
            (_, &[kind, to, a, b]) if let Some(operator) = operator(opcode) => {
                compute(operator, kind, to, [a, b])
            }
            _ => return Err(format!("opcode {opcode} is not emulated")),
        };
        kernel.code.push(instruction);
        Ok(())
    }
}
