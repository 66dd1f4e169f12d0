// Inline PTX to C++. `asm("lop3.b32 %0, %1, ..." : "=r"(x) : "r"(y), ...)` becomes `ptx::lop3_b32(x, y, ...)`.

#include <algorithm>
#include <cctype>
#include <sstream>

#include "runtime.h"

namespace emulator {
namespace {

using std::string;

// The contents of neighbouring string literals.
string unquote(const string& literals) {
    string text;
    bool in_string = false;
    for (size_t at = 0; at < literals.size(); at++) {
        if (literals[at] == '"') in_string = !in_string;
        else if (literals[at] == '\\') text += ' ', at++;
        else if (in_string) text += literals[at];
    }
    return text;
}

// Names each `"constraint"(expression)` of a list: outputs by reference, and inputs as their register's type.
string declare_operands(const string& list, u32& count) {
    string declarations;
    size_t start = 0;
    for (const string& operand : split_list("(" + list + ")", start, ',')) {
        const size_t open = operand.find('"');
        if (open == string::npos) continue;
        const char kind = operand[open + 1];
        const string type = kind == 'f' ? "float" : kind == 'l' ? "ptx::u64" : kind == 'h' ? "ptx::u16" : "ptx::u32";
        const string name = "operand" + std::to_string(count++), value = operand.substr(operand.find('('));
        declarations += kind == '=' || kind == '+' ? "auto& " + name + " = " : "const auto " + name + " = (" + type + ")";
        declarations += value + "; ";
    }
    return declarations;
}

string translate_operands(const string& operands) {
    string arguments;
    bool in_list = false;
    for (const char next : operands) {
        if (next == '%') arguments += "operand";
        else if (next == '{') arguments += "ptx::Registers({&", in_list = true;
        else if (next == '}') arguments += "})", in_list = false;
        else if (next == ',') arguments += in_list ? ", &" : ", ";
        else if (next != '[' && next != ']' && next != ' ') arguments += next;
    }
    return arguments;
}

// The function that stands for an opcode.
string function_name(string opcode) {
    if (const size_t shape = opcode.find("m64n"); shape != string::npos) opcode.erase(shape, opcode.find('k', shape) - shape);
    std::replace_if(opcode.begin(), opcode.end(), [](char next) { return !std::isalnum(next); }, '_');
    return opcode;
}

// A label is local to its `asm` statement, so it gets that statement's `label_suffix`.
string translate_instruction(const string& instruction, const string& label_suffix, const string& source) {
    const size_t start = instruction.find_first_not_of("{} ");
    if (start == string::npos) return "";
    const size_t end = std::min(instruction.find(' ', start), instruction.size());
    const string word = instruction.substr(start, end - start), rest = instruction.substr(end);
    if (word.ends_with(':')) return word.substr(0, word.size() - 1) + label_suffix + ":; " + translate_instruction(rest, label_suffix, source);
    if (word.starts_with('@')) return "if (" + word.substr(1) + ") " + translate_instruction(rest, label_suffix, source);
    if (word == "bra") return "goto" + rest + label_suffix + "; ";
    if (word == ".reg") {
        const size_t names = rest.find(' ', 1);
        return (rest.substr(0, names).ends_with("16") ? "ptx::u16" : "ptx::u32") + rest.substr(names) + "; ";
    }
    const string name = function_name(word);
    const bool discards_result = rest.starts_with(" _,") || rest.starts_with(" _|");
    if (source.find("void " + name + "(") == string::npos) return "emulator::fault(\"" + word + " is not emulated\"); ";
    return "ptx::" + name + "(" + translate_operands(rest.substr(discards_result ? 3 : 0)) + "); ";
}

bool is_in_name(char next) { return std::isalnum(next) || next == '_'; }

}  // namespace

std::vector<string> split_list(const string& text, size_t& at, char separator) {
    std::vector<string> parts(1);
    bool in_string = false;
    for (int depth = 1; at++, in_string || depth > 1 || text.at(at) != ')';) {
        const char next = text.at(at);
        in_string ^= next == '"';
        if (!in_string) depth += (next == '(') - (next == ')');
        if (!in_string && depth == 1 && next == separator) parts.emplace_back();
        else parts.back() += next;
    }
    at++;
    return parts;
}

string translate_ptx(const string& source) {
    string translated;
    size_t copied = 0;
    for (size_t at = 0; (at = source.find("asm", at + 1)) != string::npos;) {
        if (is_in_name(source[at - 1]) || is_in_name(source[at + 3])) continue;
        translated += source.substr(copied, at - copied) + "do { ";
        at = source.find('(', at);
        std::vector<string> parts = split_list(source, at, ':');
        parts.resize(3);
        u32 operands = 0;
        translated += declare_operands(parts[1], operands);
        translated += declare_operands(parts[2], operands);
        std::istringstream instructions(unquote(parts[0]));
        for (string instruction; std::getline(instructions, instruction, ';');)
            translated += translate_instruction(instruction, "_" + std::to_string(at), source);
        translated += "} while (false)";
        copied = at;
    }
    return translated + source.substr(copied);
}

}  // namespace emulator
