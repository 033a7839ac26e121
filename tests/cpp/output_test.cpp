// What goes into an output folder, and what may be replaced there.

#include "base/random.h"
#include "burnish/error.h"
#include "io/model_files.h"
#include "io/output_folder.h"
#include "io/redaction.h"
#include "io/side_files.h"
#include "support.h"

namespace burnish {
namespace {

using Names = std::vector<std::string>;
using Texts = std::map<std::string, std::string>;

class Outputs : public testing::Test {
 protected:
  [[nodiscard]] OutputFolder claim(bool overwrite, const Checksums& incoming = {}) {
    return {out_, incoming, {.overwrite = overwrite}, log_};
  }

  void publish(bool overwrite, const Texts& files) {
    Checksums incoming;
    for (const auto& [name, text] : files) incoming[name] = checksum_of_text(text);
    OutputFolder output = claim(overwrite, incoming);
    for (const auto& [name, text] : files) put_file(output.staging() / name, text);
    output.publish(tiny_config(), {});
  }

  void fill_model(const Texts& files) const {
    for (const auto& [name, text] : files) put_file(model_ / name, text);
  }

  Log log_;
  TemporaryFolder folder_;
  fs::path model_ = folder_.path() / "model";
  fs::path out_ = folder_.path() / "deep" / "out";
};

TEST_F(Outputs, SideFilesAreWhatTheModelIsMadeOf) {
  const Names needed = {".gitattributes",    "LICENSE.txt",     "additional_chat_templates/a.jinja",
                        "colbert_linear.pt", "tokenizer.model", "vocab.json"};
  const Names others = {
      ".env",        "consolidated.safetensors", "hf_token.txt", "license.key", "optimizer.pt",
      "params.json", "pytorch_model.bin",        "train.py"};
  for (const Names& names : {needed, others, {"config.json", ".git/HEAD", "wandb/config.yaml"}}) {
    for (const std::string& name : names) put_file(model_ / name, name);
  }
  fs::create_symlink("gone", model_ / "wandb/latest-run");
  const SideFiles files(model_);
  EXPECT_EQ(files.names(), needed);
  Names left_out = others;
  left_out.emplace_back("wandb/");
  EXPECT_EQ(files.left_out(), left_out);
}

TEST_F(Outputs, CodeIsFollowedFromTheConfigThroughItsImports) {
  fill_model(
      {{"config.json", R"({"auto_map": {"AutoModel": "org/name--net.xNet"},
                                 "train_file": "train.jsonl", "head_file": "extra/scores.pt"})"},
       {"net.py", "from . import (a,\n  b)\nfrom .ops.rope import f\nopen('words.tiktoken')"},
       {"a.py", "import os\nload(\"pytorch_model.bin\", '../outside.py', 'keys.env')"},
       {"b.py", "from .a import g"},
       {"ops/__init__.py", ""},
       {"ops/rope.py", "from ..c import h"},
       {"c.py", "p = join(d, 'assets', \"words.txt\")"},
       {"assets/words.txt", ""},
       {"words.tiktoken", ""},
       {"extra/scores.pt", ""},
       {"extra/notes.txt", ""},
       {"../outside.py", ""},
       {"keys.env", ""},
       {"pytorch_model.bin", ""},
       {"train.jsonl", ""},
       {"train.py", ""}});
  const SideFiles files(model_);
  EXPECT_EQ(files.names(), (Names{"a.py", "assets/words.txt", "b.py", "c.py", "extra/scores.pt",
                                  "net.py", "ops/__init__.py", "ops/rope.py", "words.tiktoken"}));
  EXPECT_EQ(files.left_out(),
            (Names{"extra/notes.txt", "keys.env", "pytorch_model.bin", "train.jsonl", "train.py"}));
}

TEST_F(Outputs, AModuleComesWithItsWeightsOrTheJobIsRefused) {
  fill_model({{"modules.json", R"([{"path": "", "type": "st.Transformer"},
                                  {"path": "1_Router", "type": "st.Router"},
                                  {"path": "../model", "type": "st.Dense"},
                                  {"path": "2_Normalize", "type": "st.Normalize"}])"},
              {"1_Router/router_config.json", R"({"types": {"query": "st.Dense"}})"},
              {"1_Router/query/config.json", "{}"}});
  EXPECT_TRUE(refuses([&] { SideFiles{model_}; }, {"1_Router/query/model.safetensors is missing"}));
  // Of the two forms on the hub, one is enough.
  const std::string weights = "1_Router/query/model.safetensors";
  const ModelFiles files(model_, {weights, "1_Router/query/pytorch_model.bin", "onnx/model.onnx"});
  EXPECT_TRUE(files.missing.empty());
  EXPECT_EQ(files.needed, (std::set<std::string>{"1_Router/query/config.json", weights,
                                                 "1_Router/router_config.json", "modules.json"}));
}

TEST_F(Outputs, ALinkIsCopiedOnlyIfItLeadsToSuchAFile) {
  const std::string blob = "../blobs/" + std::string(40, 'c');
  fill_model({{blob, "words"}, {"../token", "secret"}});
  fs::create_symlink(blob, model_ / "tokenizer.model");
  fs::create_symlink("../token", model_ / "LICENSE");
  const SideFiles files(model_);
  EXPECT_EQ(files.left_out(), Names{"LICENSE"});
  fs::create_directories(out_);
  files.copy_to(out_);
  EXPECT_EQ(files_below(out_), Names{"tokenizer.model"});
  EXPECT_FALSE(fs::is_symlink(out_ / "tokenizer.model"));
  EXPECT_EQ(contents_of(out_ / "tokenizer.model"), "words");
  for (const char* target : {"nowhere", "../token"}) {
    fs::create_symlink(target, model_ / "vocab.txt");
    EXPECT_TRUE(refuses([&] { SideFiles{model_}; }, {"vocab.txt cannot be copied"}));
    fs::remove(model_ / "vocab.txt");
  }
}

TEST_F(Outputs, NoConfigOrCodeLeadsOutOfTheFolderOrToPrivateFiles) {
  const Names pieces = {"..", "/",       ".",      "a",     "py",      ".py",   "A",
                        "--", "\\u0000", "secret", ".env",  "import ", "from ", "\\n",
                        "(",  "'",       " ",      "model", "sub/"};
  fill_model({{"../a.py", ""}, {".env", ""}, {"secret", ""}, {"sub/secret", ""}, {"a.py", ""}});
  Random random(1);
  const auto text = [&] {
    std::string result;
    for (int64_t i = random.below(7); i > 0; --i)
      result += pieces[random.below(std::ssize(pieces))];
    return result;
  };
  std::set<std::string> found;
  for (int trial = 0; trial < 1000; ++trial) {
    const std::string value = "\"" + text() + "\"";
    fill_model({{"config.json", "{\"x_path\": " + value + "}"},
                {"modules.json", R"([{"type": "Dense", "path": )" + value + "}]"},
                {"modeling_x.py", Json::parse("\"import " + text() + "\"", "").string()}});
    found.merge(ModelFiles(model_).needed);
  }
  EXPECT_EQ(found, (std::set<std::string>{"a.py", "modeling_x.py", "modules.json"}));
}

TEST_F(Outputs, PathsAndCredentialsAreTakenOutOfText) {
  fill_model({{"my data/rows.jsonl", ""}});
  Redactor redactor;
  const std::string rows = model_ / "my data/rows.jsonl";
  EXPECT_EQ(redactor.hide_path(rows), "rows.jsonl");
  EXPECT_EQ(redactor.hide_path("org/name"), "org/name");
  const Texts expected = {
      {rows + " line 3 is empty.", "rows.jsonl line 3 is empty."},
      {"See `/home/ann/x.json`: a / b, re:.*/c/d", "See `x.json`: a / b, re:.*/c/d"},
      {"{path: ~/runs/a.json}", "{path: a.json}"},
      {"/hub/models--org--a--b/snapshots/12", "org/a--b"},
      {"at https://ann:p@ss@host/a?sig=x;y then", "at https://host/a then"},
      {"file:///home/ann/rows.csv", "file://rows.csv"}};
  for (const auto& [text, redacted] : expected) EXPECT_EQ(redactor.redact(text), redacted);
  EXPECT_EQ(redact_card("---\nbase_model:\n- /home/ann/base\n---\nFrom [/home/ann/base]."),
            "---\nbase_model:\n- base\n---\nFrom [base].");
}

TEST_F(Outputs, AConfigKeepsItsLabelsAndTokensButNoPaths) {
  const auto parse = [](const char* text) { return Json::parse(text, ""); };
  const Json config = parse(R"({"_name_or_path": "/home/ann/run", "token": "secret",
      "vocab_file": "/home/ann/vocab.txt", "eos_token": "/e/o/s", "id2label": {"0": "/m/09x0r"},
      "vision_config": {"_name_or_path": "org/tower", "output_dir": "/home/ann/out"}})");
  EXPECT_EQ(redact_config(config).dump(), parse(R"({"_name_or_path": "run",
      "eos_token": "/e/o/s", "id2label": {"0": "/m/09x0r"},
      "vision_config": {"_name_or_path": "org/tower", "output_dir": "out"}})")
                                              .dump());
}

TEST_F(Outputs, AnAbandonedOutputLeavesNothing) {
  put_file(claim(false).staging() / kWeightsFile, "half");
  EXPECT_FALSE(fs::exists(out_.parent_path()));
}

TEST_F(Outputs, AFinishedOutputIsReplacedOnlyOnRequestAndOnlyOnSuccess) {
  publish(false, {{"sub/old.txt", "old"}});
  EXPECT_TRUE(refuses([&] { publish(false, {}); }, {"--overwrite"}));
  put_file(claim(true).staging() / "new.txt", "half");
  EXPECT_TRUE(fs::exists(out_ / "sub/old.txt") && fs::exists(out_ / kConfigFile));
  publish(true, {{"new.txt", "new"}});
  EXPECT_FALSE(fs::exists(out_ / "sub"));
  EXPECT_EQ(contents_of(out_ / "new.txt"), "new");
}

// Whatever the user does between jobs, each job is refused or leaves the user's bytes in place.
TEST_F(Outputs, NoSeriesOfJobsLosesAFileOfTheUsers) {
  const Names names = {"README.md", "chat_template.jinja", "log.txt", "model.safetensors",
                       "net.py",    "recipe.yaml",         "sub",     "sub/weights.bin"};
  Random random(1);
  int published = 0;
  int refused = 0;
  for (int trial = 0; trial < 60; ++trial) {
    fs::remove_all(out_);
    Texts theirs;
    for (int round = 0; round < 3; ++round) {
      Texts files;
      for (const std::string& name : names) {
        if (name != "sub" && random.below(4) > 0) files[name] = random.below(5) > 0 ? "one" : "two";
      }
      try {
        publish(true, files);
        ++published;
        for (const auto& [name, text] : files)
          EXPECT_TRUE(theirs.contains(name) || contents_of(out_ / name) == text) << name;
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), Error::Kind::kInput);
        ++refused;
      }
      for (const auto& [name, text] : theirs) EXPECT_EQ(contents_of(out_ / name), text) << name;
      const std::string& name = names[random.below(std::ssize(names))];
      if (!fs::is_directory(out_ / name) && !(theirs.contains("sub") && name.starts_with("sub/")))
        put_file(out_ / name, theirs[name] = "own");
    }
  }
  EXPECT_GT(published, 80);
  EXPECT_GT(refused, 20);
}

TEST_F(Outputs, AFileThatIsAddedWhileTheJobRunsIsNotReplaced) {
  OutputFolder output = claim(false);
  put_file(output.staging() / kWeightsFile, "ours");
  put_file(out_ / kWeightsFile, "theirs");
  EXPECT_TRUE(refuses([&] { output.publish(tiny_config(), {}); }, {kWeightsFile}));
  EXPECT_EQ(contents_of(out_ / kWeightsFile), "theirs");
}

TEST_F(Outputs, NothingIsWrittenOrRemovedThroughALink) {
  const Texts files = {{"sub/weights.bin", "ours"}, {"README.md", "ours"}};
  publish(false, files);
  fs::rename(out_ / "sub", model_);
  fs::create_directory_symlink(model_, out_ / "sub");
  EXPECT_TRUE(refuses([&] { publish(true, files); }, {": sub."}));
  fs::rename(out_ / "README.md", model_ / "card");
  fs::create_symlink(model_ / "card", out_ / "README.md");
  publish(true, {{"README.md", "new"}});
  EXPECT_EQ(contents_of(model_ / "weights.bin") + contents_of(model_ / "card"), "oursours");
  EXPECT_TRUE(fs::is_symlink(out_ / "README.md"));
}

TEST_F(Outputs, AManifestCannotNameAFileOutsideItsFolder) {
  put_file(out_ / kManifestFile, R"({"format_version": 1, "files": ["../thesis.tex"]})");
  put_file(out_ / "../thesis.tex", "years of work");
  EXPECT_TRUE(refuses([&] { publish(true, {}); }, {"a path inside"}));
  EXPECT_TRUE(fs::exists(out_ / "../thesis.tex"));
}

TEST_F(Outputs, AnOutputThatLostItsConfigInACrashIsRedoneWithoutOverwrite) {
  publish(false, {{"old.txt", "old"}});
  fs::remove(out_ / kConfigFile);
  publish(false, {});
  EXPECT_FALSE(fs::exists(out_ / "old.txt"));
  EXPECT_TRUE(fs::exists(out_ / kConfigFile));
}

TEST_F(Outputs, TwoJobsCannotShareAnOutput) {
  const OutputFolder first = claim(false);
  EXPECT_TRUE(refuses([&] { publish(true, {}); }, {"Another job"}));
  EXPECT_TRUE(fs::exists(first.staging()));
  EXPECT_THROW(first.require_space(INT64_MAX), Error);
}

TEST_F(Outputs, TheOutputMayNotLieInTheSourceUnderAnyName) {
  fs::create_directories(model_);
  fs::create_directory_symlink(model_, folder_.path() / "alias");
  for (const char* name : {"model", "model/", "alias", "alias/new/deeper", "other/../model"}) {
    EXPECT_TRUE(refuses([&] { OutputFolder::require_apart(folder_.path() / name, model_); },
                        {"own folder"}))
        << name;
  }
  EXPECT_NO_THROW(OutputFolder::require_apart(folder_.path() / "model-w4", model_));
}

}  // namespace
}  // namespace burnish
