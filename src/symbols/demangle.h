// Demangles symbol names. A name that is not mangled is returned unchanged.
#pragma once

#include <string>
#include <string_view>

namespace cuwarden::symbols {

// "void ns::blur<float>(float*, int)"
std::string demangle_symbol(std::string_view symbol);

// "ns::blur<float>". A JNI symbol such as Java_pkg_Class_method gives "pkg.Class.method".
std::string get_function_name(std::string_view symbol);

// "blur"
std::string get_unqualified_name(std::string_view symbol);

}  // namespace cuwarden::symbols
