#include "base/secrets.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace cuwarden {
namespace {

using Arguments = std::vector<std::string>;

const std::string kRandom = "a1B2c3D4e5F6g7H8i9J0";

TEST(MaskSecrets, MasksShellText) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"HF_TOKEN=abc LR=0.1 ./train", "HF_TOKEN=*** LR=0.1 ./train"},
      {"export PGPASSWORD='a b'; psql", "export PGPASSWORD='***'; psql"},
      {R"(DB_PASS="a\" b" x)", R"(DB_PASS="***" x)"},
      {R"(SECRET=a\ b'c d'e x)", "SECRET=*** x"},
      {"AWS_SECRET_ACCESS_KEY=a/b+c WANDB_API_KEY=d x", "AWS_SECRET_ACCESS_KEY=*** WANDB_API_KEY=*** x"},
      {"x --token abc --api-key=def --hubToken 'g h' -v", "x --token *** --api-key=*** --hubToken '***' -v"},
      {"x --password 123456", "x --password ***"},
      {"x wandb.api_key=abc lr=1", "x wandb.api_key=*** lr=1"},
      {"env 'MY_PASSWORD=a b' x", "env 'MY_PASSWORD=***' x"},
      {"sh -c 'HF_TOKEN=abc ./train --token def' y", "sh -c 'HF_TOKEN=*** ./train --token ***' y"},
      {R"(bash -lc "TOKEN=\"a b\" ./train")", R"(bash -lc "TOKEN=\"***\" ./train")"},
      {"x postgres://me:p@ss@db:5432/y@z", "x postgres://me:***@db:5432/y@z"},
      {"x redis://:a@b@host s3://id:a/b@bucket", "x redis://:***@host s3://id:***@bucket"},
      {"git clone https://abc@host/y", "git clone https://***@host/y"},
      {"curl 'https://host/y?a=1&access_token=abc&b=2'", "curl 'https://host/y?a=1&access_token=***&b=2'"},
      {"curl -u me:abc -H 'Authorization: Basic abc' y", "curl -u me:*** -H 'Authorization: ***' y"},
      {R"(x --config '{"api_key": "abc", "lr": 1}')", R"(x --config '{"api_key": "***", "lr": 1}')"},
      {"x -t hf_" + kRandom + " eyJ" + kRandom + ".abc.def y", "x -t *** *** y"},
      {"wandb login " + kRandom, "wandb login ***"},
      {"HF_TOKEN_WRITE=" + kRandom + " x --key " + kRandom, "HF_TOKEN_WRITE=*** x --key ***"},
      {R"(HF_TOKEN="${HF_TOKEN:-abc}" x)", R"(HF_TOKEN="${HF_TOKEN:-***}" x)"},
      {"wandb login --relogin " + kRandom, "wandb login --relogin ***"},
      {"sshpass -p abc ssh -p 22 y", "sshpass -p *** ssh -p 22 y"},
      {"docker login -u me -p abc; mkdir -p out", "docker login -u me -p ***; mkdir -p out"},
      {"mysql -u me -pabc db; mkdir -pv out", "mysql -u me -p*** db; mkdir -pv out"},
      {"docker exec db /usr/bin/mysqldump -p'a b' y", "docker exec db /usr/bin/mysqldump -p'***' y"},
      {"sh -c 'mariadb-dump -p123456' y", "sh -c 'mariadb-dump -p***' y"},
      {"mariadb '-pa b' y", "mariadb '-p***' y"},
      {"curl -ume:abc y && curl -sSume:a/b y", "curl -ume:*** y && curl -sSume:*** y"},
      {"x postgres://me:123/abc@db redis://:1/a@db:6379/0", "x postgres://me:***@db redis://:***@db:6379/0"},
      {"x https://me:123/abc@example.com https://me:1/a@host/y", "x https://me:***@example.com https://me:***@host/y"},
      {"x https://first.last:123456/abc@host", "x https://first.last:***@host"},
      {"curl --user=me:abc y", "curl --user=me:*** y"},
      {"PASSWORD='$Abc' x", "PASSWORD='***' x"},
  };
  for (const auto& [text, expected] : cases) {
    EXPECT_EQ(mask_secrets(text), expected);
    EXPECT_EQ(mask_secrets(expected), expected);
  }
}

TEST(MaskSecrets, KeepsHarmlessText) {
  for (const char* text : {
           "LR=0.1 TOKENIZERS_PARALLELISM=false PWD=/home/me x --max-tokens 100 --max_new_tokens=512",
           "x --tokenizer gpt2 --eos-token '</s>' --pad_token=PAD --token-budget 4096 --key loss --sort-key step",
           "x --token-file token.txt HF_TOKEN_PATH=/a/b --use-auth-token train.py use_auth_token=True --pass 2",
           R"(HF_TOKEN=$HF_TOKEN x --token "$TOKEN" --password $(cat file) --api-key --verbose TOKEN=)",
           "x ssh://git@host/y tcp://host:29500 https://host:8080/a@b hf://org/model@main",
           "docker run --user 1000:1000 python -u train.py hf_dataset_with_a_long_name sk-learn",
           "x --revision 0123456789abcdef0123456789abcdef01234567",
           R"(mysql -p db; mysql -P3306 -p$PASSWORD -p"$PASSWORD"; ssh -p22 y)",
           "mkdir -p mysql; mkdir /var/lib/mysql -pv; docker run --name mysql -p3306:3306 -uroot:root y",
           "curl -s host:8080/path http://host:8080/path postgres://db:5432/y?user=a@b.com postgres://me@db:5432/y@z",
           "x https://example.com:8443/repo.git@main/y http://host:4873/@scope/y http://host:8080/y@1.2.3",
           "x docker://registry:5000/image@sha256:abc http://localhost:8080/users/a@b.com",
           "line 3: unexpected token: fi",
       }) {
    EXPECT_EQ(mask_secrets(text), text);
  }
}

TEST(MaskSecrets, MasksArguments) {
  EXPECT_EQ(mask_secrets(Arguments{"env", "PASSWORD=a b;c", "x", "--token", "d e", "--env=API_KEY=f&g", "--lr", "1"}),
            (Arguments{"env", "PASSWORD=***", "x", "--token", "***", "--env=API_KEY=***", "--lr", "1"}));
  EXPECT_EQ(mask_secrets(Arguments{"sh", "-c", "--", "HF_TOKEN=abc ./train --token=$TOKEN"}),
            (Arguments{"sh", "-c", "--", "HF_TOKEN=*** ./train --token=$TOKEN"}));
  EXPECT_EQ(mask_secrets(Arguments{"x", "--token=abc", "train.py", "--token", "-v"}),
            (Arguments{"x", "--token=***", "train.py", "--token", "-v"}));
}

TEST(MaskSecrets, MasksPasswordAttachedToOptionInArguments) {
  EXPECT_EQ(mask_secrets(Arguments{"mysql", "-pa b", "-p", "db"}), (Arguments{"mysql", "-p***", "-p", "db"}));
  EXPECT_EQ(mask_secrets(Arguments{"curl", "-s", "-ume:a b", "y"}), (Arguments{"curl", "-s", "-ume:***", "y"}));
  EXPECT_EQ(mask_secrets(Arguments{"mkdir", "-pv", "mysql"}), (Arguments{"mkdir", "-pv", "mysql"}));
}

TEST(MaskSecrets, MasksOnlyLiteralsInSourceCode) {
  const auto mask_source_line = [](std::string_view line) { return mask_secrets(line, Syntax::source_code); };
  EXPECT_EQ(mask_source_line(R"(load("gpt2", token="abc").cuda())"), R"(load("gpt2", token="***").cuda())");
  EXPECT_EQ(mask_source_line(R"(os.environ["HF_TOKEN"] = 'abc')"), R"(os.environ["HF_TOKEN"] = '***')");
  EXPECT_EQ(mask_source_line(R"(const char* password = "abc";)"), R"(const char* password = "***";)");
  for (const char* line : {"int token=ids[i], key = --pass ;", "f(token=token, eos_token='</s>')", R"(token == "a")",
                           "for token in tokens: --token;"}) {
    EXPECT_EQ(mask_source_line(line), line);
  }
}

RC_GTEST_PROP(MaskSecrets, AcceptsAnyText, ()) {
  const auto tokens = *rc::gen::container<Arguments>(
      rc::gen::element<std::string>("TOKEN", "--token", "-u", "x-api-key", "=", ":", "://", "@", "/", " ", "'", "\"",
                                    "\\", "$", "a", "-c", "?", "mysql ", "curl ", "-p", "1"));
  std::string text;
  for (const std::string& token : tokens) text += token;
  for (const Syntax syntax : {Syntax::shell, Syntax::argument, Syntax::source_code}) {
    const std::string masked = mask_secrets(text, syntax);
    RC_ASSERT(masked == text || masked.find(kSecretMask) != std::string::npos);
  }
  RC_ASSERT(mask_secrets(tokens).size() == tokens.size());
}

}  // namespace
}  // namespace cuwarden
