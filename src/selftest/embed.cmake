# Writes OUTPUT, a source file that defines NAME as the bytes of INPUT and a final zero.
file(READ ${INPUT} bytes HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
file(WRITE ${OUTPUT} "extern \"C\" { alignas(16) extern const char ${NAME}[] = \"${bytes}\"; }\n")
