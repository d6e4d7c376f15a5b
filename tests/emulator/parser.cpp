// From PTX to a Program. Calls are inlined, so that the lanes that are furthest back have the lowest address.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "tests/emulator/grid.h"
#include "tests/emulator/instructions.h"
#include "tests/emulator/registers.h"
#include "tests/emulator/tokens.h"

namespace ingot::emulator {
namespace {

constexpr std::string_view kReturnLabel = "(return)";
constexpr std::size_t kDeepestScope = 64;

struct Variable {
  std::string name;
  u32 bytes = 0;  // 0 for the dynamic part of shared memory
  u32 alignment = 1;
};

struct Function {
  std::vector<Variable> variables;  // the results, then the parameters
  std::size_t body = 0;
};

struct Scope {
  std::unordered_map<std::string, Operand> names;
  std::unordered_map<std::string_view, u32> labels;
  std::vector<std::pair<std::size_t, std::string_view>> branches;
};

// Gives its offset.
u32 append(u32& bytes, const Variable& variable) {
  bytes = round_up(bytes, variable.alignment) + variable.bytes;
  return bytes - variable.bytes;
}

class Parser {
 public:
  explicit Parser(Program& program) : program_(program), tokens_(program.ptx) {}

  void parse() {
    try {
      read_module();
      read_kernel();
    } catch (const Fault& fault) {
      fail("%s, line %u: %s", program_.name.c_str(), tokens_.line(), fault.what());
    }
    program_.dynamic_shared_start = round_up(shared_bytes_, dynamic_alignment_);
    registers_.place(program_);
  }

 private:
  void read_module() {
    while (!tokens_.at_end()) {
      const std::string_view token = tokens_.next();
      if (token == ".target")
        program_.target = static_cast<u32>(std::stoul(std::string(tokens_.next().substr(3))));
      if (token == ".shared") declare_shared();
      if (token == ".func" || token == ".entry") read_function();
    }
  }

  void read_function() {
    Function function;
    read_variables(function);
    const std::string_view name = tokens_.next();
    read_variables(function);
    while (tokens_.peek() != "{") {
      const std::string_view token = tokens_.next();
      if (token == ";") return;
      if (name != program_.name) continue;
      if (token == ".maxntid") program_.max_threads = static_cast<u32>(tokens_.number());
      if (token == ".minnctapersm") program_.blocks_per_sm = static_cast<u32>(tokens_.number());
    }
    function.body = tokens_.position;
    functions_[name] = function;
    int depth = 0;
    do {
      const std::string_view token = tokens_.next();
      depth += token == "{" ? 1 : token == "}" ? -1 : 0;
    } while (depth > 0);
  }

  void read_variables(Function& function) {
    if (!tokens_.accept("(")) return;
    while (!tokens_.accept(")")) {
      tokens_.accept(",");
      tokens_.expect(".param");
      function.variables.push_back(read_variable());
    }
  }

  // What follows the name of its space.
  Variable read_variable() {
    Variable variable;
    bool pointer = false;
    while (tokens_.peek().starts_with('.')) {
      const std::string word(tokens_.next());
      pointer = pointer || word == ".ptr";
      if (word == ".align") {
        const auto alignment = static_cast<u32>(tokens_.number());
        if (!pointer) variable.alignment = alignment;
      } else if (!pointer) {
        variable.bytes = static_cast<u32>(std::strtoul(word.c_str() + 2, nullptr, 10) / 8);
      }
    }
    variable.alignment = std::max(variable.alignment, variable.bytes);
    variable.name = tokens_.next();
    if (tokens_.accept("[")) {
      variable.bytes *= tokens_.peek() == "]" ? 0 : static_cast<u32>(tokens_.number());
      tokens_.expect("]");
    }
    return variable;
  }

  void declare_shared() {
    const Variable variable = read_variable();
    if (variable.bytes == 0) dynamic_alignment_ = std::max(dynamic_alignment_, variable.alignment);
    const u32 offset = variable.bytes == 0 ? 0 : append(shared_bytes_, variable);
    scopes_.back().names[variable.name] = registers_.declare(true, [offset](const Warp& warp, u32) {
      return warp.block.rank << kRankShift | (offset != 0 ? offset : warp.program.dynamic_shared_start);
    });
  }

  void declare_registers() {
    const bool wide = tokens_.next().ends_with("64");
    do {
      const std::string name(tokens_.next());
      if (!tokens_.accept("<")) {
        scopes_.back().names[name] = registers_.declare(wide);
        continue;
      }
      for (u64 i = tokens_.number(); i-- != 0;)
        scopes_.back().names[name + std::to_string(i)] = registers_.declare(wide);
      tokens_.expect(">");
    } while (tokens_.accept(","));
  }

  const Function& function_named(std::string_view name) const {
    const auto function = functions_.find(name);
    if (function == functions_.end()) fail("there is no function %s", std::string(name).c_str());
    return function->second;
  }

  void read_kernel() {
    const Function& kernel = function_named(program_.name);
    std::vector<Operand> arguments;
    for (const Variable& variable : kernel.variables) {
      program_.params.push_back({append(program_.param_bytes, variable), variable.bytes});
      arguments.push_back(constant(kParamWindow + program_.params.back().offset));
    }
    inline_function(kernel, arguments);

    program_.code.emplace_back().action = decode({"exit", {}});
    if (const auto& lost = scopes_.back().branches; !lost.empty())
      fail("there is no label %s", std::string(lost.front().second).c_str());
  }

  void inline_function(const Function& function, const std::vector<Operand>& arguments) {
    if (scopes_.size() > kDeepestScope) fail("recursion is not supported");
    const std::size_t caller = std::exchange(tokens_.position, function.body);
    scopes_.emplace_back();
    for (std::size_t i = 0; i < arguments.size(); ++i)
      scopes_.back().names[function.variables.at(i).name] = arguments[i];
    read_block();
    define_label(kReturnLabel);
    close_scope();
    tokens_.position = caller;
  }

  void read_block() {
    tokens_.expect("{");
    scopes_.emplace_back();
    while (!tokens_.accept("}")) {
      if (tokens_.peek() == "{") {
        read_block();
      } else if (tokens_.peek(1) == ":") {
        define_label(tokens_.next());
        tokens_.next();
      } else {
        read_statement();
        tokens_.expect(";");
      }
    }
    close_scope();
  }

  void define_label(std::string_view label) {
    scopes_.back().labels[label] = static_cast<u32>(program_.code.size());
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const auto& branch : scope.branches) {
      if (const auto label = scope.labels.find(branch.second); label != scope.labels.end()) {
        program_.code[branch.first].target = label->second;
      } else {
        scopes_.back().branches.push_back(branch);
      }
    }
  }

  void read_statement() {
    if (tokens_.accept(".reg")) return declare_registers();
    if (tokens_.accept(".shared")) return declare_shared();
    if (tokens_.accept(".param") || tokens_.accept(".local")) {
      const Variable variable = read_variable();
      scopes_.back().names[variable.name] = constant(kLocalWindow + append(program_.local_bytes, variable));
    } else if (tokens_.accept(".pragma")) {
      while (tokens_.peek() != ";") tokens_.next();
    } else if (tokens_.accept("call.uni")) {
      read_call();
    } else {
      read_instruction();
    }
  }

  void read_call() {
    const Function* function = nullptr;
    std::vector<Operand> arguments;
    do {
      if (!tokens_.accept("(")) {
        function = &function_named(tokens_.next());
        continue;
      }
      while (!tokens_.accept(")")) {
        tokens_.accept(",");
        arguments.push_back(read_value());
      }
    } while (tokens_.accept(","));
    if (function == nullptr) fail("the call names no function");
    inline_function(*function, arguments);
  }

  void read_instruction() {
    const std::size_t index = program_.code.size();
    Instruction& instruction = program_.code.emplace_back();
    instruction.line = tokens_.line();
    const char* const start = tokens_.peek().data();
    if (tokens_.accept("@")) {
      instruction.negated = tokens_.accept("!");
      registers_.mention(instruction.guard.emplace(read_value()), index, false);
    }
    std::string_view word = tokens_.next();
    if (word == "bra" || word == "bra.uni" || word == "ret") {
      scopes_.back().branches.emplace_back(index, word == "ret" ? kReturnLabel : tokens_.next());
    } else {
      std::vector<u32> groups;
      while (tokens_.peek() != ";") {
        tokens_.accept(",");
        // The one special register that changes is read by an instruction of its own.
        if (word == "mov.u64" && tokens_.accept("%globaltimer")) {
          word = "globaltimer";
          break;
        }
        const std::size_t first = instruction.operands.size();
        read_group(instruction.operands);
        const bool defines = groups.empty() && !instruction.guard && !word.starts_with("wgmma");
        for (const Operand& operand : Operands(instruction.operands).subspan(first))
          registers_.mention(operand, index, defines);
        groups.push_back(static_cast<u32>(instruction.operands.size() - first));
      }

      instruction.action = decode({word, groups});
    }
    instruction.text = {start, tokens_.peek().data()};
  }

  // A value, a pair, a vector or an address.
  void read_group(std::vector<Operand>& operands) {
    const std::string_view closing = tokens_.accept("{") ? "}" : tokens_.accept("[") ? "]" : "";
    if (closing.empty()) {
      do {
        operands.push_back(read_value());
      } while (tokens_.accept("|"));
      if (tokens_.accept("+")) operands.back().offset = static_cast<s64>(tokens_.number());
      return;
    }
    do {
      read_group(operands);
    } while (tokens_.accept(","));
    tokens_.expect(closing);
  }

  Operand read_value() {
    if (tokens_.peek() == "-" || std::isdigit(static_cast<u8>(tokens_.peek()[0])) != 0)
      return constant(tokens_.number());
    const std::string name(tokens_.next());
    if (name == "_") return registers_.declare(true);
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const auto found = scope->names.find(name); found != scope->names.end()) return found->second;
    }
    return scopes_.front().names[name] = registers_.declare(false, special_register(name));
  }

  Operand constant(u64 value) {
    auto& slots = program_.constants[value];
    slots[0].words.fill(static_cast<u32>(value));
    slots[1].words.fill(static_cast<u32>(value >> 32));
    return {.constant = slots.data(), .wide = true};
  }

  Program& program_;
  Tokens tokens_;
  Registers registers_;
  std::unordered_map<std::string_view, Function> functions_;
  std::vector<Scope> scopes_{1};
  u32 shared_bytes_ = kReservedSharedBytes;
  u32 dynamic_alignment_ = 16;
};

}  // namespace

Program::Program(std::string text, std::string_view entry) : ptx(std::move(text)), name(entry) {
  Parser(*this).parse();
}

}  // namespace ingot::emulator
