// Classify digits with onnxruntime's C++ library: digits MODEL < IMAGES
// Each line in holds the 64 pixels of an image, and each line out the probabilities of the ten digits.

#include <onnxruntime_cxx_api.h>

#include <filesystem>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <vector>

constexpr int64_t kPixels = 64;

int main(int argc, char** argv) try {
  std::vector<float> pixels;
  if (argc == 2) pixels.assign(std::istream_iterator<float>(std::cin), {});
  if (!std::cin.eof() || pixels.size() % kPixels) {
    std::cerr << "usage: digits MODEL < IMAGES, with " << kPixels << " numbers for each image\n";
    return 2;
  }

  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, std::filesystem::path(argv[1]).c_str(), Ort::SessionOptions());

  const int64_t shape[] = {static_cast<int64_t>(pixels.size()) / kPixels, kPixels};
  const auto host = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto images = Ort::Value::CreateTensor<float>(host, pixels.data(), pixels.size(), shape, 2);
  const char *input = "images", *output = "probabilities";
  const auto results = session.Run(Ort::RunOptions(), &input, &images, 1, &output, 1);

  const float* probabilities = results[0].GetTensorData<float>();
  const int64_t classes = results[0].GetTensorTypeAndShapeInfo().GetShape()[1];
  for (int64_t at = 0; at < shape[0] * classes; ++at) {
    std::cout << std::setprecision(9) << probabilities[at] << ((at + 1) % classes ? ' ' : '\n');
  }
} catch (const Ort::Exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
