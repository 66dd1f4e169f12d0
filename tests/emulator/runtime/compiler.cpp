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
const std::string BUILD = " -std=c++17 -w -O0 -march=native -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwrapv"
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

// Exports an `Entry` for each kernel.
std::string add_entries(std::string source) {
    for (size_t at = 0; (at = source.find("extern \"C\"", at)) != std::string::npos;) {
        const size_t end = source.find("(const ", at), start = source.find_last_of(" \n", end) + 1;
        const std::string name = source.substr(start, end - start);
        const std::string entry = "\nextern \"C\" const emulator::Entry entry_" + name + " = emulator::entry_of(" + name +
                                  ", [](const void* params) { emulator::call(" + name + ", params); });";
        at = source.find("\n}", end) + 2;
        source.insert(at, entry), at += entry.size();
    }
    return source;
}

// The array of dynamic shared memory becomes a pointer to the block's.
std::string bind_shared_memory(std::string source) {
    const size_t end = source.find("[];", source.find("dynamic_shared")), start = source.rfind("extern", end);
    return source.replace(start, end + 2 - start, "auto* const dynamic_shared = emulator::shared_memory");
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
    input.write("#include \"" + setting("HEADERS") + "/" + prelude + "\"\n" + plant_bug(source));
    if (!clang(input.quoted() + PREPROCESS + " " + macros + " -o" + expanded.quoted())) return false;
    expanded.write(add_entries(bind_shared_memory(translate_ptx(expanded.read()))));
    if (!clang(expanded.quoted() + BUILD + " '-L" + setting("SCRATCH") + "' -o" + library.quoted())) return false;

    const std::string bytes = library.read();
    const u64 length = bytes.size();
    image = std::string(reinterpret_cast<const char*>(&length), sizeof length) + bytes;
    return true;
}

}  // namespace emulator
