// Quantizes a model to four bits, calibrating on text that the model generates.

#include <burnish/compress.h>
#include <burnish/error.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: compress_model MODEL OUT\n";
    return 2;
  }
  burnish::CompressOptions options;
  options.model = argv[1];
  options.output = argv[2];
  options.scheme = "W4A16";
  options.dataset = "self";
  options.samples = 32;

  burnish::Runtime runtime;
  runtime.on_log = [](burnish::LogLevel level, std::string_view message) {
    if (level != burnish::LogLevel::kDetail) std::cerr << message << '\n';
  };

  try {
    const burnish::CompressResult result = burnish::compress(options, runtime);
    std::cout << result.input_bytes << " -> " << result.output_bytes << " bytes, KL "
              << *result.evaluation->kl << '\n';
  } catch (const burnish::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
