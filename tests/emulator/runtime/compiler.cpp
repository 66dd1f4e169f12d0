// Compiles a kernel's source, as the backend generated it, into a shared library for the host.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "runtime.h"

namespace emulator {
namespace {

const std::string PREPROCESS = " -std=c++17 -w -E -P -Dalways_inline= '-D_Pragma(...)='";
// A GPU faults on a misaligned access, and the host would not.
const std::string BUILD = " -std=c++17 -w -O1 -march=native -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwrapv"
                          " -fsanitize=alignment -fsanitize-trap=all -fPIC -fvisibility-inlines-hidden -shared -nostdlib"
                          " -fuse-ld=lld -Wl,-Bsymbolic -lemulator -lm -lc -lgcc";

// A file that lasts as long as this does.
struct ScratchFile {
    std::string path;

    explicit ScratchFile(const std::string& extension) {
        static std::atomic<u32> count;
        path = setting("SCRATCH") + "/" + std::to_string(getpid()) + "-build-" + std::to_string(count++) + extension;
    }
    ~ScratchFile() { std::remove(path.c_str()); }

    std::string quoted() const { return " '" + path + "'"; }
    void write(const std::string& text) const { std::ofstream(path) << text; }
    std::string read() const { return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str(); }
};

// Removes `name(FIRST, ...)` from `text`, and gives FIRST, or `otherwise` if there is no such attribute.
std::string take_attribute(std::string& text, const std::string& name, const std::string& otherwise) {
    const size_t start = text.find(name + "(");
    if (start == std::string::npos) return otherwise;
    size_t end = start + name.size();
    const std::string first = split_list(text, end, ',').front();
    text.erase(start, end - start);
    return first;
}

// Each array of dynamic shared memory becomes a pointer to the block's. Gives the alignment that they ask for.
u32 bind_shared_memory(std::string& source) {
    u32 alignment = 128;
    for (size_t end = 0; (end = source.find("[];", end + 1)) != std::string::npos;) {
        const size_t start = source.rfind("extern", end);
        if (start == std::string::npos || source.find(';', start) < end) continue;
        std::string declaration = source.substr(start, end - start);
        alignment = std::max<u32>(alignment, std::stoi(take_attribute(declaration, "__align__", "1")));
        const std::string pointer = "auto* const" + declaration.substr(declaration.rfind(' ')) + " = emulator::shared_memory";
        source.replace(start, end + 2 - start, pointer);
        end = start;
    }
    return alignment;
}

// Exports an `Entry` for each kernel.
void add_entries(std::string& source, u32 shared_alignment) {
    std::string entries;
    for (size_t at = 0; (at = source.find("extern \"C\"", at + 1)) != std::string::npos;) {
        const size_t length = source.find('{', at) - at;
        std::string head = source.substr(at, length);
        const std::string cluster_blocks = take_attribute(head, "__cluster_dims__", "1");
        source.replace(at, length, head);
        const size_t end = head.rfind('('), start = head.find_last_of(" \n", end) + 1;
        const std::string name = head.substr(start, end - start);
        entries += "\nextern \"C\" const emulator::Entry entry_" + name + " = emulator::entry_of(" + name + ", [](const void* params) { emulator::call(" +
                   name + ", params); }, " + std::to_string(shared_alignment) + ", " + cluster_blocks + ");";
    }
    // AMD's kernels are in this namespace.
    source += "namespace tilemul {" + entries + "\n}";
}

// A test plants a bug by replacing some text.
std::string plant_bug(std::string source) {
    const std::string right = setting("REPLACE");
    const size_t at = right.empty() ? std::string::npos : source.find(right);
    return at == std::string::npos ? source : source.replace(at, right.size(), setting("WITH"));
}

}  // namespace

bool Program::compile(const std::string& prelude, const std::string& macros) {
    const ScratchFile input(".cpp"), expanded(".ii"), library(".so"), messages(".log");
    const auto clang = [&](const std::string& arguments) {
        const bool succeeded = std::system((setting("CLANG") + arguments + " 2>" + messages.quoted()).c_str()) == 0;
        log = messages.read();
        return succeeded;
    };
    if (const std::string folder = setting("SOURCES"); !folder.empty()) {
        std::ofstream(folder + "/" + std::to_string(std::hash<std::string>()(source)) + ".cu") << source;
    }
    input.write("#include \"" + setting("HEADERS") + "/" + prelude + "\"\n" + plant_bug(source));
    if (!clang(input.quoted() + PREPROCESS + " " + macros + " -o" + expanded.quoted())) return false;
    std::string translated = translate_ptx(expanded.read());
    add_entries(translated, bind_shared_memory(translated));
    expanded.write(translated);
    if (!clang(expanded.quoted() + BUILD + " '-L" + setting("SCRATCH") + "' -o" + library.quoted())) return false;

    const std::string bytes = library.read();
    const u64 length = bytes.size();
    image = std::string(reinterpret_cast<const char*>(&length), sizeof length) + bytes;
    return true;
}

}  // namespace emulator
