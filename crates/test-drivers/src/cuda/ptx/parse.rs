//! Turns the text of a module with one kernel into instructions.

use std::collections::HashMap;

use super::{
    Action, Address, Instruction, Kernel, Operator, Parameter, SPECIAL_REGISTERS, Slot, Transfer,
};

type Parsed<T> = Result<T, String>;

#[derive(Default)]
struct Parser<'a> {
    kernel: Kernel,
    names: HashMap<&'a str, Slot>,
    labels: HashMap<&'a str, usize>,
}

impl Kernel {
    pub(in crate::cuda) fn parse(source: &str) -> Parsed<Self> {
        let lines = source.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
        let source = lines.collect::<Vec<_>>().join(" ");
        let (name, parameters, body) = split_entry(&source).ok_or("the module has no kernel")?;

        let mut parser = Parser::default();
        parser.kernel.name = name.into();
        for name in SPECIAL_REGISTERS {
            parser.declare(name);
        }
        for parameter in parameters.split(',') {
            parser.declare_parameter(parameter)?;
        }
        for statement in parser.declare_registers_and_labels(body) {
            let instruction = parser.instruction(statement);
            parser.kernel.code.push(instruction.map_err(|why| format!("`{statement}`: {why}"))?);
        }
        parser.kernel.code.push(Instruction { guard: None, action: Action::Return });
        Ok(parser.kernel)
    }
}

/// The kernel's name, parameter list and body.
fn split_entry(source: &str) -> Option<(&str, &str, &str)> {
    let (name, rest) = source.split_once(".entry")?.1.split_once('(')?;
    let (parameters, rest) = rest.split_once(')')?;
    Some((name.trim(), parameters, rest.split_once('{')?.1.rsplit_once('}')?.0))
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

/// Signed and floating-point types are not emulated.
fn bytes_of(kind: &str) -> Parsed<usize> {
    match kind.trim_start_matches('.') {
        "pred" | "u8" => Ok(1),
        "u32" | "b32" => Ok(4),
        "u64" | "b64" => Ok(8),
        _ => Err(format!("unknown type {kind}")),
    }
}

/// The operator of an opcode, its number of inputs, and the type of its result.
fn operator<'a>(opcode: &[&'a str]) -> Parsed<(Operator, usize, &'a str)> {
    Ok(match *opcode {
        ["mov", kind] | ["cvt", kind, "u32" | "u64"] | ["ld", "param", kind] => {
            (Operator::Move, 1, kind)
        }
        ["add", kind] => (Operator::Add, 2, kind),
        ["sub", kind] => (Operator::Subtract, 2, kind),
        ["mul", "lo", kind] => (Operator::Multiply, 2, kind),
        ["mul", "wide", "u32"] => (Operator::Multiply, 2, "u64"),
        ["div", kind] => (Operator::Divide, 2, kind),
        ["min", kind] => (Operator::Minimum, 2, kind),
        ["and", kind] => (Operator::And, 2, kind),
        ["or", kind] => (Operator::Or, 2, kind),
        ["xor", kind] => (Operator::Xor, 2, kind),
        ["shl", kind] => (Operator::ShiftLeft, 2, kind),
        ["shr", kind] => (Operator::ShiftRight, 2, kind),
        ["setp", "eq", kind] => (Operator::Equal, 2, kind),
        ["setp", "ne", kind] => (Operator::NotEqual, 2, kind),
        ["setp", "lt", kind] => (Operator::Less, 2, kind),
        ["setp", "ge", kind] => (Operator::GreaterOrEqual, 2, kind),
        ["selp", kind] => (Operator::Select, 3, kind),
        _ => return Err("unknown instruction".into()),
    })
}

impl<'a> Parser<'a> {
    fn declare(&mut self, name: &'a str) -> Slot {
        self.names.insert(name, self.kernel.slots);
        self.kernel.slots += 1;
        self.kernel.slots - 1
    }

    fn declare_parameter(&mut self, text: &'a str) -> Parsed<()> {
        let (name, bytes) = match text
            .split([' ', '[', ']'])
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()[..]
        {
            [".param", kind, name] => (name, bytes_of(kind)?),
            [".param", ".align", "8", ".b8", name, len] => {
                (name, len.parse().map_err(|_| "bad length")?)
            }
            _ => return Err(format!("`{text}` is not a parameter")),
        };
        let slot = self.declare(name);
        self.kernel.parameters.push(Parameter { name: name.into(), bytes, slot });
        Ok(())
    }

    /// Returns the statements that are instructions.
    fn declare_registers_and_labels(&mut self, body: &'a str) -> Vec<&'a str> {
        let mut instructions = Vec::new();
        for mut statement in body.split(';').map(str::trim) {
            while let Some((label, rest)) = statement.split_once(':') {
                self.labels.insert(label, instructions.len());
                statement = rest.trim();
            }
            match first_word(statement) {
                ("", _) => {}
                (".reg", typed_names) => {
                    for name in first_word(typed_names).1.split(',') {
                        self.declare(name.trim());
                    }
                }
                _ => instructions.push(statement),
            }
        }
        instructions
    }

    fn instruction(&mut self, statement: &'a str) -> Parsed<Instruction> {
        let (guard, statement) = match statement.strip_prefix('@').map(first_word) {
            Some((predicate, rest)) => {
                let slot = self.slot(predicate.trim_start_matches('!'))?;
                (Some((slot, !predicate.starts_with('!'))), rest)
            }
            None => (None, statement),
        };
        let (opcode, operands) = first_word(statement);
        let opcode: Vec<_> = opcode.split('.').collect();
        let operands = operands.split(',').map(|text| text.trim_matches([' ', '{', '}', '[', ']']));
        Ok(Instruction { guard, action: self.action(&opcode, &operands.collect::<Vec<_>>())? })
    }

    fn action(&mut self, opcode: &[&str], operands: &[&'a str]) -> Parsed<Action> {
        Ok(match (opcode, operands) {
            (
                ["ld", "global", "nc", shape @ ..]
                | ["ld", "acquire", "sys", "global", shape @ ..]
                | ["ld", "global", shape @ ..],
                [words @ .., at],
            ) => Action::Load(self.transfer(shape, at, words)?),
            (["st", "global", shape @ ..], [at, words @ ..]) => {
                Action::Store(self.transfer(shape, at, words)?)
            }
            (["st", "relaxed", "sys", "global", shape @ ..], [at, words @ ..]) => {
                Action::Publish(self.transfer(shape, at, words)?)
            }
            (["atom", "global", "inc", "u32"], [old, at, limit]) => Action::Increment {
                old: self.slot(old)?,
                address: self.address(at)?,
                limit: self.slot(limit)?,
            },
            (["ld", "param", "u64"], [to, at]) if at.starts_with('%') => {
                Action::LoadFromArray { to: self.slot(to)?, address: self.address(at)? }
            }
            (["bra"], [label]) => Action::Branch(*self.labels.get(label).ok_or("unknown label")?),
            (["bar", "sync"], ["0"]) => Action::Barrier,
            (["fence", "acq_rel", "gpu" | "sys"], [""]) => Action::Fence,
            (["ret"], [""]) => Action::Return,
            _ => self.compute(opcode, operands)?,
        })
    }

    fn compute(&mut self, opcode: &[&str], operands: &[&'a str]) -> Parsed<Action> {
        let (operator, inputs, kind) = operator(opcode)?;
        if operands.len() != 1 + inputs {
            return Err("wrong number of operands".into());
        }
        let mut from = [0; 3];
        for (slot, operand) in from.iter_mut().zip(&operands[1..]) {
            *slot = self.slot(operand)?;
        }
        let mask = u64::MAX >> (64 - 8 * bytes_of(kind)?);
        Ok(Action::Compute { operator, mask, to: self.slot(operands[0])?, from })
    }

    fn transfer(&mut self, shape: &[&str], at: &'a str, words: &[&'a str]) -> Parsed<Transfer> {
        let (([kind], 1) | (["v4", kind], 4)) = (shape, words.len()) else {
            return Err("unknown form of memory access".into());
        };
        let words = words.iter().map(|word| self.slot(word)).collect::<Parsed<_>>()?;
        Ok(Transfer { address: self.address(at)?, word_bytes: bytes_of(kind)?, words })
    }

    fn address(&mut self, text: &'a str) -> Parsed<Address> {
        let (base, offset) = text.split_once('+').unwrap_or((text, "0"));
        Ok(Address { base: self.slot(base)?, offset: offset.parse().map_err(|_| "bad offset")? })
    }

    fn slot(&mut self, operand: &'a str) -> Parsed<Slot> {
        if let Some(&slot) = self.names.get(operand) {
            return Ok(slot);
        }
        let value = operand.parse().map_err(|_| format!("{operand} is not declared"))?;
        let slot = self.declare(operand);
        self.kernel.literals.push((slot, value));
        Ok(slot)
    }
}
